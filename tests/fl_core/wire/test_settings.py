import asyncio
import contextlib

import grpc

from fl_core.wire import settings
from fl_core.wire.frames import CHUNK_BYTES

READ = 400


async def bytes_sent_past_the_reader():
    stopped = asyncio.Event()

    async def read_then_stop(_, context):
        for _ in range(READ):
            await context.read()
        stopped.set()
        await asyncio.Event().wait()

    server = grpc.aio.server(options=settings.SERVER_OPTIONS)
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("Test", {"Fill": grpc.stream_stream_rpc_method_handler(read_then_stop)})]
    )
    port, sent = server.add_insecure_port("127.0.0.1:0"), 0
    await server.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", settings.CLIENT_OPTIONS) as channel:
        call = channel.stream_stream("/Test/Fill")()
        for _ in range(READ):
            await call.write(bytes(CHUNK_BYTES))
        await stopped.wait()
        with contextlib.suppress(asyncio.TimeoutError):
            for _ in range(READ):
                await asyncio.wait_for(call.write(bytes(CHUNK_BYTES)), 0.5)
                sent += CHUNK_BYTES
    await server.stop(None)
    return sent


def test_a_fast_client_cannot_fill_the_memory_of_a_coordinator_that_has_stopped_reading():
    assert asyncio.run(bytes_sent_past_the_reader()) <= 2 * settings.UNREAD_BYTES
