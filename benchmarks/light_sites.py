"""Many clients that do no training, on one event loop: PARAMETERS FOLDER...

Each has its own connection and the daemon's state machine, but keeps its ledger in memory. A thousand whole daemons
would not fit in one machine's memory.
"""

import asyncio
import gc
import math
import resource
import sys
import time
from pathlib import Path

import grpc
import numpy as np
import uvloop

from benchmarks.sites import UPDATE
from fl_client.protocol.effects import Effect, Learner, Send, Work, perform
from fl_client.protocol.participant import Participant
from fl_client.protocol.policy import Policy
from fl_client.protocol.turn import Site
from fl_client.store.folder import ClientFolder
from fl_core.base import identity
from fl_core.base.randomness import SecureRandom
from fl_core.wire.conversation import Conversation
from fl_core.wire.federation_pb2 import ClientFrame
from fl_core.wire.federation_pb2_grpc import FederationStub
from fl_core.wire.messages import PROTOCOL, Heartbeat, Hello
from fl_core.wire.settings import CLIENT_OPTIONS, HEARTBEAT_SECONDS
from testbed.toy import FixedLearner

# gRPC cancels calls once a thousand wait for the server. A daemon would try again, and these clients do not.
_CONNECTING_AT_ONCE = 100


async def attend(folder: ClientFolder, learner: Learner, connecting: asyncio.Semaphore) -> None:
    own, policy, conversation, writing = folder.membership, Policy(), Conversation(ClientFrame), asyncio.Lock()
    participant = Participant(Site(own.name, folder.key(), policy, SecureRandom()), [], learner.profile)
    key = identity.key_to_pem(folder.key())
    credentials = grpc.ssl_channel_credentials(own.authority.encode(), key, own.certificate.encode())
    channel = grpc.aio.secure_channel(own.address, credentials, CLIENT_OPTIONS)
    async with connecting:
        call = FederationStub(channel).Attend(wait_for_ready=True)
        await call.write(conversation.aside(Hello(PROTOCOL, policy.unit, policy.delta, math.inf)))
        await call.read()  # Welcome

    def carry_out(effects: list[Effect]) -> None:
        for effect in effects:
            if isinstance(effect, Work):
                carry_out(participant.trained(effect, perform(learner, effect, lambda: False)))
            elif isinstance(effect, Send):
                conversation.add(effect.message)

    async def beat() -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            async with writing:
                await call.write(conversation.aside(Heartbeat("idle")))

    async def answer() -> None:
        while True:
            if message := conversation.take(await call.read(), limit_bytes=sys.maxsize):
                carry_out(participant.receive(message, time.time()))
            async with writing:
                while (frame := conversation.next_frame()) is not None:
                    await call.write(frame)

    await asyncio.gather(beat(), answer())


async def main(parameters: int, folders: list[str]) -> None:
    learner = FixedLearner(np.full(parameters, UPDATE, np.float32))
    connecting = asyncio.Semaphore(_CONNECTING_AT_ONCE)
    await asyncio.gather(*(attend(ClientFolder.open(Path(folder)), learner, connecting) for folder in folders))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    gc.disable()
    uvloop.run(main(int(sys.argv[1]), sys.argv[2:]))
