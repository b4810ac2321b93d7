"""A local port that leads to a box's."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

import asyncssh

from ._connection import Connection
from ._errors import DevgateError

_log = logging.getLogger("devgate")


@contextlib.asynccontextmanager
async def forward(connection: Connection, thread: str, port: int, local_port: int) -> AsyncIterator[int]:
    """AsyncSSH's own listener would end with the connection; this one outlives a restart of the gateway."""
    if not 0 < port < 65536 or not 0 <= local_port < 65536:
        raise ValueError(f"a port is 1 to 65535, and local_port may be 0; not {port} and {local_port}")
    open_now: set[asyncio.Task[None]] = set()

    async def relay(near_in: asyncio.StreamReader, near_out: asyncio.StreamWriter) -> None:
        try:
            far_in, far_out = await connection.open(
                lambda ssh: ssh.open_connection(f"box+{thread}", port), lambda late: late[1].close()
            )
        except (asyncssh.Error, DevgateError, OSError, RuntimeError) as error:  # the last: a closed client
            _log.warning("cannot reach port %d of the box %s: %s", port, thread, error)
            return
        with contextlib.closing(far_out), contextlib.suppress(ExceptionGroup):  # either end may break off
            async with asyncio.TaskGroup() as both:
                both.create_task(_copy(near_in, far_out))
                both.create_task(_copy(far_in, near_out))

    def accept(near_in: asyncio.StreamReader, near_out: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(relay(near_in, near_out))
        open_now.add(task)
        task.add_done_callback(open_now.discard)
        task.add_done_callback(lambda _: near_out.close())

    server = await asyncio.start_server(accept, "127.0.0.1", local_port)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for task in open_now:
            task.cancel()
        await asyncio.gather(*open_now, return_exceptions=True)


async def _copy(
    source: asyncio.StreamReader | asyncssh.SSHReader[bytes], target: asyncio.StreamWriter | asyncssh.SSHWriter[bytes]
) -> None:
    while data := await source.read(256 << 10):
        target.write(data)
        await target.drain()
    target.write_eof()
