"""A reader with an empty folder, and a Shieldwall that was installed from its packages."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from shieldwall.demo import free_addresses
from tests.pages import PACKAGES, ROOT

# A page gives each of these a terminal of its own.
_SERVICE = re.compile(r"^shieldwall (server|client|keyholder) run [^&\n]*$", re.MULTILINE)
_ADDRESS = re.compile(r"(fl\.example\.org|127\.0\.0\.1):7443")


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The environment in which the wheel, built from the sdist, hides the checkout. It shares our dependencies."""
    root = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", root, ROOT], check=True)
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", root / "site"]
    subprocess.run([*install, *root.glob("*.whl")], check=True)
    assert all((root / "site" / name / "__init__.py").exists() for name in PACKAGES)
    path = os.pathsep.join([str(root / "site" / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]])
    return os.environ | {"PYTHONPATH": str(root / "site"), "PATH": path}


@pytest.fixture
def type_in(installed, tmp_path):
    """Runs commands as a page has them, but on free ports of loopback. Returns what they print."""

    def type_in(*commands, **variables):
        port, http = free_addresses(2)
        script = _SERVICE.sub(r"\g<0> &", _ADDRESS.sub(f"{port} --http {http}", "".join(commands)))
        with (tmp_path / "output").open("w+", encoding="utf-8") as output:
            shell = subprocess.Popen(
                ["bash", "-euxc", script],
                cwd=tmp_path,
                env=installed | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                start_new_session=True,
            )
            try:
                assert shell.wait() == 0
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
            output.seek(0)
            return output.read()

    return type_in


@pytest.fixture
def grey_images(tmp_path):
    """In Fashion-MNIST's shape: each class is a bar of its own. The examples beside them are cut to two rounds."""
    labels = np.arange(600) % 10
    images = np.random.default_rng(0).integers(60, size=(600, 28, 28), dtype=np.uint8)
    images[np.arange(28) // 2 == labels[:, None]] = 255
    np.savez(tmp_path / "images.npz", x=images[:500], y=labels[:500], x_test=images[500:], y_test=labels[500:])
    job = shutil.copytree(ROOT / "examples", tmp_path / "examples") / "reference.yaml"
    job.write_text(job.read_text("utf-8").replace("rounds: 30", "rounds: 2"), "utf-8")
    return "images.npz"
