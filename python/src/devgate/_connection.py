"""The one connection, and the gateway's commands on it."""

import asyncio
import contextlib
import json
import math
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from typing import Any, TypeVar

import asyncssh

from ._errors import BusyError, ConnectionLostError, DevgateError, from_code
from ._login import Login, UnreachableError

T = TypeVar("T")

# The gateway's own cap. Soon after it SSH ends the connection, and with it every other call.
_MAX_LINE = 240 << 10
_MAX_NOTICES = 8 << 10
_STATUS_BUSY = 75

LOST = "the connection to the gateway ended during the call, which may or may not have taken effect"
CLOSED = "the client was closed during the call"


def command_line(name: str, *words: str, text: str | None = None, **flags: object) -> str:
    """Returns a line in which words and values, whatever they hold, are never flags."""
    parts = [name]
    for key, value in flags.items():
        flag = "--" + key.replace("_", "-")
        if value is True:
            parts.append(flag)
        elif isinstance(value, Mapping):
            for item in value:
                if not item or "=" in item:
                    raise ValueError(f"{item!r} cannot be a name in {key}: it is empty or has an equals sign")
                if value[item] is None:
                    raise ValueError(f"{item!r} in {key} has no value; leave it out, or give it some text")
                parts.append(f"{flag}={_quote(f'{item}={value[item]}')}")
        elif value is not None and value is not False:
            parts.append(f"{flag}={_quote(str(value))}")
    parts += map(_quote, words)
    line = " ".join(parts if text is None else [*parts, "--", text])
    if "\0" in line:
        raise ValueError("a command, name or value cannot hold a NUL; send such data as stdin or in a file")
    if len(line.encode()) > _MAX_LINE:
        raise ValueError("a command with its variables has at most 240 KiB; send the rest as stdin or in a file")
    return line


def _quote(word: str) -> str:
    # shlex.quote would leave `--force` bare.
    return "'" + word.replace("'", "'\\''") + "'"


def duration(name: str, seconds: float | None) -> str | None:
    if seconds is None:
        return None
    if not 0 < seconds < math.inf:
        raise ValueError(f"{name} is a number of seconds above 0, or None for no limit; not {seconds!r}")
    return f"{math.ceil(seconds * 1000)}ms"


class Connection:
    """Logs in when first used, and again when the connection has ended."""

    def __init__(self, login: Login) -> None:
        self._login = login
        self._ssh: asyncssh.SSHClientConnection | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._dialing: asyncio.Task[asyncssh.SSHClientConnection] | None = None
        self._was_up = False
        self._closed = False

    async def get(self) -> asyncssh.SSHClientConnection:
        if self._closed:
            raise RuntimeError("the client is closed")
        if self._loop is not (loop := asyncio.get_running_loop()):
            if self._loop is not None and self._loop.is_running():
                raise RuntimeError("this AsyncClient is in use on another event loop; make one for each")
            self._loop, self._ssh, self._dialing = loop, None, None
        if self._ssh is not None and not self._ssh.is_closed():
            return self._ssh
        # Callers share one attempt, so that they fail together and not each in turn.
        if self._dialing is None or self._dialing.done():
            self._dialing = asyncio.create_task(self._dial())
        dialing = self._dialing
        try:
            return await asyncio.shield(dialing)
        except asyncio.CancelledError:
            if dialing.cancelled() and self._closed:  # the caller was not
                raise ConnectionLostError(CLOSED) from None
            raise

    async def _dial(self) -> asyncssh.SSHClientConnection:
        deadline = time.monotonic() + self._login.timeout
        while True:
            try:
                self._ssh, self._was_up = await self._login.connect(), True
                return self._ssh
            except UnreachableError:
                # Only a gateway that has answered before is waited for: it may be restarting.
                if not self._was_up or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.25)

    async def close(self) -> None:
        self._closed = True
        if self._loop is not asyncio.get_running_loop():
            return
        if self._dialing is not None:
            self._dialing.cancel()
        if self._ssh is not None:
            self._ssh.close()
            await self._ssh.wait_closed()

    async def open(
        self, channel: Callable[[asyncssh.SSHClientConnection], Awaitable[T]], end: Callable[[T], None]
    ) -> T:
        """Opens a channel. A connection that turns out to be dead before anything was asked of it is replaced."""
        ssh = await self.get()
        try:
            return await _whole(channel(ssh), end)
        except asyncssh.ChannelOpenError as error:
            if error.code != asyncssh.OPEN_CONNECT_FAILED or not ssh.is_closed():
                raise
        return await _whole(channel(await self.get()), end)

    async def call(self, name: str, *words: str, stdin: bytes = b"", **flags: object) -> Any:
        """Runs a command with --json, and returns what it prints."""
        replies: list[Any] = []
        await self.stream(command_line(name, *words, text=None, json=True, **flags), chunks(stdin), replies.append)
        return replies[-1]

    async def create_or_undo(self, thread: str, create: Coroutine[Any, Any, T]) -> T:
        """Makes a box with a random thread, and leaves none if that is cancelled: nobody would know its name."""
        creating = asyncio.create_task(create)
        try:
            return await asyncio.shield(creating)
        except asyncio.CancelledError:
            with contextlib.suppress(DevgateError, TimeoutError, RuntimeError):
                async with asyncio.timeout(self._login.timeout):
                    # A removal cuts the making short, but may also overtake it.
                    while not creating.done():
                        await self.call("box rm", thread, force=True)
                        await asyncio.wait([creating], timeout=0.25)
                    await self.call("box rm", thread, force=True)
            raise
        finally:
            creating.cancel()
            await asyncio.gather(creating, return_exceptions=True)

    async def stream(self, line: str, stdin: AsyncIterable[bytes], receive: Callable[[Any], None]) -> None:
        """Runs a command, and passes on each line of JSON that it prints. Cancelling this ends the command."""
        answered, notices = False, bytearray()

        async def start(ssh: asyncssh.SSHClientConnection) -> asyncssh.SSHClientProcess[bytes]:
            return await ssh.create_process(line, encoding=None)

        try:
            process = await self.open(start, lambda late: late.channel.abort())
            with contextlib.closing(_Helpers(process, stdin, notices)) as helpers:
                async for reply in _json_lines(process.stdout):
                    if isinstance(reply, dict) and "error" in reply:
                        raise self._failure(reply["error"], process)
                    receive(reply)
                    answered = True
                await process.wait_closed()
                await helpers.finish()
        except asyncssh.ChannelOpenError as error:
            if error.code == asyncssh.OPEN_RESOURCE_SHORTAGE:
                raise BusyError(error.reason) from error
            raise ConnectionLostError(f"{LOST}: {error.reason}") from error
        except (asyncssh.Error, ConnectionError) as error:
            raise ConnectionLostError(f"{LOST}: {error}") from error
        if process.exit_status is None:
            raise ConnectionLostError(LOST)
        if not answered:  # it was refused before the command could be read
            said = notices.decode(errors="replace").strip().removeprefix("devgate: ")
            kind = BusyError if process.exit_status == _STATUS_BUSY else DevgateError
            raise kind(said or f"the gateway gave status {process.exit_status} and no answer")

    def _failure(self, error: Mapping[str, str], process: asyncssh.SSHClientProcess[bytes]) -> DevgateError:
        if error["code"] == "shutdown" and process.get_extra_info("connection") is self._ssh:
            self._ssh = None  # it is about to end, and would refuse the next call
        return from_code(error["code"], error["message"])


async def _whole(opening: Awaitable[T], end: Callable[[T], None]) -> T:
    """AsyncSSH leaves a channel open, and its command running, if it is cancelled while it opens one."""

    def discard(done: asyncio.Future[T]) -> None:
        if not done.cancelled() and done.exception() is None:
            with contextlib.suppress(OSError):
                end(done.result())

    task = asyncio.ensure_future(opening)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        task.add_done_callback(discard)
        raise


class _Helpers:
    """Feeds a process and drains its stderr, while its stdout is read."""

    def __init__(self, process: asyncssh.SSHClientProcess[bytes], stdin: AsyncIterable[bytes], notices: bytearray):
        self._process = process
        self._input_error: Exception | None = None
        self._feeder = asyncio.create_task(self._feed(stdin))
        self._drainer = asyncio.create_task(self._drain(notices))

    async def _feed(self, stdin: AsyncIterable[bytes]) -> None:
        writer = self._process.stdin
        try:
            async for chunk in stdin:
                try:
                    writer.write(chunk)
                    await writer.drain()
                except (OSError, asyncssh.Error):
                    return  # a command need not read its input
            writer.write_eof()
        except Exception as error:
            # An EOF would pass for the end of the input.
            self._input_error = error
            self._process.channel.abort()

    async def _drain(self, notices: bytearray) -> None:
        with contextlib.suppress(OSError, asyncssh.Error):
            while chunk := await self._process.stderr.read(_MAX_NOTICES):
                notices[:] = (notices + chunk)[-_MAX_NOTICES:]

    async def finish(self) -> None:
        if self._input_error is not None:
            raise self._input_error
        await self._drainer

    def close(self) -> None:
        self._feeder.cancel()
        self._drainer.cancel()
        self._process.channel.abort()


async def _json_lines(reader: asyncssh.SSHReader[bytes]) -> AsyncIterator[Any]:
    pending = bytearray()
    # readline returns a part of a line that is longer than the channel's window.
    while part := await reader.readline():
        pending += part
        if pending.endswith(b"\n"):
            try:
                reply = json.loads(pending)
            except ValueError:
                raise DevgateError(
                    f"the answer {bytes(pending[:80])!r} is not JSON; "
                    "the host must be a devgate, and the key must have no forced command"
                ) from None
            pending.clear()
            yield reply


async def chunks(data: bytes) -> AsyncIterator[bytes]:
    size = 256 << 10
    for start in range(0, len(data), size):
        yield data[start : start + size]
