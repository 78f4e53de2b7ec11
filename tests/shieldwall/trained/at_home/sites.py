"""Model files, data and client folders, as a site would have them."""

import datetime
import json

import numpy as np
import safetensors
import safetensors.numpy
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fl_client.store import ledger
from fl_client.store.folder import ClientFolder, Membership
from fl_core.job.files import load_job, spec_digest
from fl_core.learning.models import factory
from fl_core.privacy.charges import unknown_spending
from fl_core.vectors.model_file import serialise_model
from tests.shieldwall.commands import command

TABLE_JOB = {
    "classes": ["well", "ill"],
    "table": {"label": "state", "columns": [{"name": "age", "range": [0, 1000]}]},
    "model": {"name": "linear"},
    "rounds": 2,
    "training": {"learning_rate": 2},
    "evaluation": {"attack": None},
}
AT_SITES = {"evaluation": {"where": "clients", "attack": None}}
# The weights and then the biases of a linear model for which everyone over 500 is ill.
RIGHT = np.array([-50, 50, 0, 0], np.float32)


def table_job(**sections):
    return load_job(TABLE_JOB | sections)


def saved(job, path, weights=None):
    layout, first = factory.initial_weights(job)
    path.write_bytes(serialise_model(job, layout, first if weights is None else weights))
    return path


def with_metadata(path, change):
    with safetensors.safe_open(path, "np") as file:
        described = json.loads(file.metadata()["shieldwall"])
    change(described)
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, {"shieldwall": json.dumps(described)})
    return path


def write_table(path, count=200, *, seed=0, people=None, ill_from=500):
    """No two rows have the same age, so an age names its row."""
    ages = np.random.default_rng(seed).permutation(1000)[:count]
    rows = (
        f"p{row % (people or count)},{age},{'ill' if age >= ill_from else 'well'}\n" for row, age in enumerate(ages)
    )
    path.write_text("code,age,state\n" + "".join(rows))
    return path


def ages_in(data):
    return set((1000 * data.pixels(np.arange(len(data)))[:, 0]).round().astype(int).tolist())


def client_folder(path, *jobs, verified=True, secret=b"s" * 32):
    """Of a daemon that has trained in those jobs."""
    path.mkdir()
    kept = ledger.Ledger.create(path / ledger.FILE_NAME)
    if secret:
        kept.set_notes({"secret": secret.hex()})
    for number, job in enumerate(jobs):
        entry = {"id": f"{number:032}", "spec_digest": spec_digest(job.to_json()), "verified": verified}
        kept.add(unknown_spending(0).model_copy(update=entry))
    certificate = _certificate()
    return ClientFolder(
        path, Membership(name="north", address="a:1", authority=certificate, certificate=certificate)
    ).save()


def _certificate():
    key = ec.derive_private_key(1, ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "north")])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, datetime.datetime(2020, 1, 1), datetime.datetime(2021, 1, 1)
    )
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def report_of(capsys, *arguments):
    status, printed, logged = command(capsys, *arguments, "--json")
    assert status == 0, logged
    return json.loads(printed)


def refusal_of(capsys, *arguments):
    status, printed, logged = command(capsys, *arguments)
    assert (status, printed) == (2, "")
    return logged
