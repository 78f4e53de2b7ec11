"""Our parsers, each as a function of bytes with well-formed examples. Any error but a clear refusal escapes."""

import contextlib
import copy
import functools
import gzip
import struct
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from fl_core.base import documents, identity
from fl_core.base.errors import InputError, ProtocolError
from fl_core.base.invitation import Invitation, read_invitation
from fl_core.data.formats import idx
from fl_core.job.files import job_from_json
from fl_core.job.schema import Job
from fl_core.review.feasibility import require_feasible
from fl_core.wire import messages as m
from fl_core.wire.conversation import Conversation
from fl_core.wire.federation_pb2 import ClientFrame, CoordinatorFrame
from fl_core.wire.frames import to_frames
from fl_server.protocol.effects import CloseRound
from fl_server.store.authority import Authority
from shieldwall.simulation.network import Network
from testbed.toy import RECORD_DP, make_clients, make_job, zero_model

_ROOT = Path(__file__).parents[2]
_SCRATCH = tempfile.TemporaryDirectory()
_JOBS = [
    {},
    {"privacy": {"unit": "client", "noise_multiplier": 1}, "compression": {"density": 0.5}},
    {"secure_aggregation": None, "compression": {"density": "adaptive"}, "aggregation": {"weighting": "samples"}},
    {"secure_aggregation": None, "privacy": {"unit": "client", "noise_multiplier": 1}},
    {"training": {"algorithm": "scaffold"}},
    {"privacy": RECORD_DP, "evaluation": {"where": "clients"}},
]


@dataclass(frozen=True)
class Parser:
    parse: Callable[[bytes], object]
    examples: list[bytes]

    def __call__(self, content):
        """Returns whether it was accepted."""
        try:
            self.parse(content)
        except (InputError, ProtocolError) as error:
            refusal = str(error)
        else:
            return True
        assert 10 < len(refusal) < 10_000, "the refusal is not fit to be read"
        return False


def _stream(messages, kind):
    parts = [frame.SerializeToString() for message in messages for frame in to_frames(message, kind)]
    return b"".join(struct.pack("<H", len(part)) + part for part in parts)


def _messages(content, kind):
    conversation = Conversation(kind)
    # gRPC deals with what is not protobuf.
    with contextlib.suppress(DecodeError):
        while len(content) >= 2:
            end = 2 + struct.unpack_from("<H", content)[0]
            frame, content = kind.FromString(content[2:end]), content[end:]
            if message := conversation.take(frame, limit_bytes=1 << 20):
                yield message


@dataclass(frozen=True)
class _Moment:
    """A state machine just before the last message of one kind in its job, so that this message ends a step."""

    machine: object
    shared: list
    sender: str | None
    message: m.Message

    def replay(self, content):
        machine = copy.deepcopy(self.machine, {id(part): part for part in self.shared})
        for message in _messages(content, ClientFrame if self.sender else CoordinatorFrame):
            try:
                effects = machine.receive(self.sender, message, 1.0) if self.sender else machine.receive(message, 1.0)
            except (InputError, ProtocolError) as error:
                raise AssertionError("a state machine answers with effects, and never raises") from error
            for effect in effects:
                if isinstance(effect, CloseRound):
                    assert type(effect.record).model_validate_json(effect.record.model_dump_json())
                    assert effect.model is None or np.isfinite(effect.model.weights).all()


def _record(job):
    network, moments = Network(job, zero_model(), make_clients(4)), {}

    def watch(machine, shared):
        receive = machine.receive

        def watched(*arguments):
            *sender, message, _ = arguments
            del machine.receive
            kept = [*shared(), job]
            frozen = copy.deepcopy(machine, {id(part): part for part in kept})
            moments[type(message), getattr(message, "round", 0) > 9] = _Moment(frozen, kept, *sender or [None], message)
            machine.receive = watched
            return receive(*arguments)

        machine.receive = watched

    def secrets_of(client):
        turn = client._turn
        return [client.site.key, client.site.rng, *([turn._secrets, getattr(turn.work, "rng", None)] if turn else [])]

    watch(network.coordinator, list)
    watch(client := network.clients["c00"].participant, functools.partial(secrets_of, client))
    list(network.run())
    return moments.values()


@functools.cache
def _moments():
    return [moment for sections in _JOBS for moment in _record(make_job(rounds=2, **sections))]


def _in_a_round(*kinds):
    """The first byte picks the moment."""
    moments = [moment for moment in _moments() if isinstance(moment.message, kinds)]
    examples = [
        bytes([index]) + _stream([moment.message], ClientFrame if moment.sender else CoordinatorFrame)
        for index, moment in enumerate(moments)
    ]
    return Parser(lambda content: moments[sum(content[:1]) % len(moments)].replay(content[1:]), examples)


def _chunk_streams():
    def parse(content):
        return list(_messages(content[1:], CoordinatorFrame if sum(content[:1]) % 2 else ClientFrame))

    plan = m.Plan("job", 1, "{}", 0, -1, b"hash", 8, 0.1, 3, b"ab", b"", b"cdef")
    upwards = [
        m.Hello(1, "record", 1e-5, 1),
        m.Heartbeat("idle", 40),
        m.Upload("job", 1, 0, b"abcd", b"e"),
        m.Goodbye(),
    ]
    return Parser(parse, [b"\0" + _stream(upwards, ClientFrame), b"\1" + _stream([plan, plan], CoordinatorFrame)])


def _file(name, content):
    (path := Path(_SCRATCH.name) / name).write_bytes(content)
    return path


def _invitations():
    authority, key = Authority.create(), identity.generate_key()
    example = Invitation(
        name="a",
        address="127.0.0.1:7443",
        expires=2e9,
        replaces=False,
        authority=authority.certificate.decode(),
        certificate=authority.issue("invitation", "a", key.public_key()).decode(),
        key=identity.key_to_pem(key).decode(),
    )
    return Parser(lambda content: read_invitation(_file("invitation", content)), [example.model_dump_json().encode()])


def _idx_files():
    def parse(content):
        name = "train-images-idx3-ubyte" + ".gz" * content.startswith(b"\x1f")
        labels = _file("labels", struct.pack(">HBBI", 0, 8, 1, 2) + b"\0\1")
        return idx.read_folder({name: _file(name, content), "train-labels-idx1-ubyte": labels})

    images = struct.pack(">HBB3I", 0, 8, 3, 2, 3, 3) + bytes(range(18))
    return Parser(parse, [images, gzip.compress(images, mtime=0)])


def _job_files():
    def parse(content):
        if content.startswith(b'{"'):
            return require_feasible(job_from_json(content))
        return require_feasible(documents.validate(Job, documents.parse_yaml(content, "The job"), "The job"))

    files = [path.read_bytes() for path in sorted(_ROOT.glob("examples/*.yaml")) if path.stem != "policy"]
    return Parser(parse, [*files, *(make_job(**sections).to_json().encode() for sections in _JOBS)])


PARSERS = {
    "updates": lambda: _in_a_round(m.Ready, m.Upload, m.Answer),
    "shares": lambda: _in_a_round(m.Advert, m.Shares, m.Confirmation, m.UnmaskReply, m.PeerShares, m.UnmaskRequest),
    "plans": lambda: _in_a_round(m.Offer, m.Plan, m.Assignment, m.Roster, m.Survivors, m.RoundClosed),
    "chunks": _chunk_streams,
    "invitations": _invitations,
    "idx": _idx_files,
    "jobs": _job_files,
}
