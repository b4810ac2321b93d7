"""Commands that go on between an agent's tool calls."""

import asyncio
import codecs
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine
from typing import Any

Start = Callable[[AsyncIterable[bytes], Callable[[str, bytes], None]], Coroutine[Any, Any, int]]

# Of output that nobody has read yet, this much of the start and of the end is kept.
_KEPT = 512 << 10


class Terminal:
    """A running command. `start` takes its input and a receiver of its output, and returns its status."""

    def __init__(self, start: Start, *, tty: bool) -> None:
        self.tty = tty
        self.last_used = time.monotonic()
        self._typed: asyncio.Queue[bytes] = asyncio.Queue()
        self._unread = bytearray()
        self._dropped = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.task = asyncio.create_task(start(self._input(), self._receive))

    async def _input(self) -> AsyncIterator[bytes]:
        while self.tty:
            yield await self._typed.get()

    def _receive(self, _stream: str, data: bytes) -> None:
        self._unread += data
        if (excess := len(self._unread) - 2 * _KEPT) > 0:
            del self._unread[_KEPT : _KEPT + excess]
            self._dropped += excess

    def type(self, text: str) -> None:
        self._typed.put_nowait(text.encode())

    async def read(self, seconds: float) -> str:
        """Waits until the command ends or the time is up, and returns the output since the last read."""
        self.last_used = time.monotonic()
        await asyncio.wait([self.task], timeout=seconds)
        if self._dropped:
            self._unread[_KEPT:_KEPT] = f"\n[{self._dropped} bytes of output were dropped]\n".encode()
        text = self._decoder.decode(self._unread, final=self.task.done())
        self._unread, self._dropped = bytearray(), 0
        return text

    async def kill(self) -> None:
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)
