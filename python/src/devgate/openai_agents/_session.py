"""A session of the SDK in a box."""

import asyncio
import contextlib
import io
import logging
import shlex
import shutil
import tarfile
import tempfile
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import IO, cast

from agents.sandbox import ExecResult, ExposedPortEndpoint, User, errors
from agents.sandbox.session import BaseSandboxSession, pty_types
from agents.sandbox.session.pty_types import PtyExecUpdate
from agents.sandbox.session.workspace_payloads import coerce_write_payload
from agents.sandbox.util.tar_utils import UnsafeTarMemberError

from .._async import AsyncBox, AsyncClient
from .._connection import chunks, duration
from .._errors import BusyError, CommandTimeoutError, ConnectError, DevgateError, NotFoundError
from . import _archive
from ._state import DevgateSandboxClientOptions, DevgateSandboxSessionState
from ._terminal import Terminal

_log = logging.getLogger("devgate")

_MAX_OUTPUT = 64 << 20
_MAX_STDERR = 8 << 10
_KILLED = 128 + 9
_ACCOUNT_EXISTS = 9  # the status of useradd and groupadd


async def make_box(client: AsyncClient, options: DevgateSandboxClientOptions) -> str:
    thread = f"agents-{uuid.uuid4().hex}"
    making = client.box(
        thread,
        template=options.template,
        manifest=None if options.image is None else {"image": options.image},
        labels=options.labels,
        ttl=options.ttl,
    )
    await client._connection.create_or_undo(thread, making)
    return thread


class DevgateSandboxSession(BaseSandboxSession):
    """What the sessions of DevgateSandboxClient wrap."""

    state: DevgateSandboxSessionState

    def __init__(self, client: AsyncClient, state: DevgateSandboxSessionState) -> None:
        self.state = state
        self._client = client
        self._started = False
        # With either of these the box may have the only copy of some work, and so is not deleted.
        self._resuming = self._unsaved = False
        self._terminals: dict[int, Terminal] = {}
        self._ports: dict[int, int] = {}
        self._ports_lock = asyncio.Lock()
        self._forwards = contextlib.AsyncExitStack()

    @property
    def _box(self) -> AsyncBox:
        return AsyncBox(self._client._connection, self.state.thread)

    # Starting and ending

    async def _ensure_backend_started(self) -> None:
        self._started, self._resuming = False, self.state.workspace_root_ready
        try:
            await self._client._connection.call("box start", self.state.thread)
        except NotFoundError:
            # Under a new name, so that an older copy of the state cannot find it half filled and take it for whole.
            self.state.thread = await make_box(self._client, self.state.options)
            self.state.workspace_root_ready = self._resuming = False
        self._set_start_state_preserved(self.state.workspace_root_ready)

    async def _prepare_backend_workspace(self) -> None:
        made = await self._box.run(shlex.join(["mkdir", "-p", "--", self.state.manifest.root]))
        if made.exit_code != 0:
            raise errors.WorkspaceStartError(path=self._workspace_root_path(), message=made.stderr.strip())

    async def _can_skip_snapshot_restore_on_resume(self, *, is_running: bool) -> bool:
        """A box that is still there is never older than its snapshot, and after a crash it is newer."""
        return True

    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        return False

    async def _exec_checked_nonzero(self, *command: str | Path) -> ExecResult:
        result = await self.exec(*command, shell=False)
        # The template or the image may have the manifest's user already.
        if result.ok() or command[0] in ("useradd", "groupadd") and result.exit_code == _ACCOUNT_EXISTS:
            return result
        raise errors.ExecNonZeroError(result, command=command)

    async def _after_start(self) -> None:
        self._started, self._resuming = True, False

    async def running(self) -> bool:
        try:
            return self._started and (await self._box.run("true")).exit_code == 0
        except DevgateError:
            return False

    async def _expect_snapshot(self) -> None:
        """The SDK goes on to shut a session down whatever fails, or is skipped, on the way to its snapshot."""
        self._unsaved = self.state.workspace_root_ready

    async def _before_stop(self) -> None:
        await self._expect_snapshot()
        await super()._before_stop()

    async def _persist_snapshot(self) -> None:
        if self._started:  # else a good snapshot would give way to what a failed start left
            await super()._persist_snapshot()
            self._unsaved = False

    async def _shutdown_backend(self) -> None:
        await self._forwards.aclose()
        self._ports.clear()
        self._started = False
        with contextlib.suppress(NotFoundError):
            if self.state.options.pause_on_exit:
                await self._box.stop()
            elif self._resuming or self._unsaved:
                await self._box.stop()
                _log.warning("the box %s is stopped and kept, since its snapshot was not saved", self.state.thread)
            else:
                await self._box.delete()

    # Commands

    async def exec(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
    ) -> ExecResult:
        # The inherited one changes user with sudo, which an image need not have.
        words = self._prepare_exec_command(*command, shell=shell, user=None)
        return await self._exec_internal(*words, timeout=timeout, user=user)

    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None, user: str | User | None = None
    ) -> ExecResult:
        try:
            result = await self._box.run(
                shlex.join(map(str, command)),
                timeout=None if timeout is None else max(timeout, 0.001),
                cwd=self.state.manifest.root,
                env=await self.state.manifest.environment.resolve(),
                user=_name(user),
                max_output=_MAX_OUTPUT,
            )
        except CommandTimeoutError as error:
            raise errors.ExecTimeoutError(command=command, timeout_s=timeout, cause=error) from error
        except DevgateError as error:
            raise _transport_error(command, error) from error
        notice = b"\n[the output was truncated at 64 MiB]\n" if result.truncated else b""
        return ExecResult(stdout=result.stdout_bytes, stderr=result.stderr_bytes + notice, exit_code=result.exit_code)

    async def _stream(
        self,
        command: Sequence[str],
        stdin: AsyncIterable[bytes],
        output: Callable[[str, bytes], None],
        user: str | User | None,
        **flags: object,
    ) -> int:
        try:
            end = await self._box._execute(
                shlex.join(command), stdin, output, cwd=self.state.manifest.root, user=_name(user), **flags
            )
        except DevgateError as error:
            raise _transport_error(command, error) from error
        return int(end["exit_code"])

    # Terminals

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        words = self._prepare_exec_command(*command, shell=shell, user=None)
        # A model reads the bytes as they are, and answers no queries.
        env = {"TERM": "dumb"} | await self.state.manifest.environment.resolve()
        limit = duration("timeout", timeout)
        if len(self._terminals) >= pty_types.PTY_PROCESSES_MAX:
            uses = [(number, one.last_used, one.task.done()) for number, one in self._terminals.items()]
            if (oldest := pty_types.process_id_to_prune_from_meta(uses)) is not None:
                await self._terminals.pop(oldest).kill()
        number = pty_types.allocate_pty_process_id(set(self._terminals))
        self._terminals[number] = terminal = Terminal(
            lambda stdin, output: self._stream(words, stdin, output, user, env=env, tty=tty, timeout=limit), tty=tty
        )
        wait_ms = pty_types.clamp_pty_yield_time_ms(10_000 if yield_time_s is None else int(yield_time_s * 1000))
        try:
            return await self._update(number, terminal, wait_ms, max_output_tokens)
        except asyncio.CancelledError:  # nobody has learnt its number
            self._terminals.pop(number, None)
            await terminal.kill()
            raise

    async def pty_write_stdin(
        self, *, session_id: int, chars: str, yield_time_s: float | None = None, max_output_tokens: int | None = None
    ) -> PtyExecUpdate:
        terminal = self._resolve_pty_session_entry(pty_processes=self._terminals, session_id=session_id)
        if chars and not terminal.tty:
            raise RuntimeError("stdin is not available for this process")  # the SDK's tool matches these words
        if chars:
            terminal.type(chars)
        asked_ms = 250 if yield_time_s is None else int(yield_time_s * 1000)
        wait_ms = pty_types.resolve_pty_write_yield_time_ms(yield_time_ms=asked_ms, input_empty=not chars)
        return await self._update(session_id, terminal, wait_ms, max_output_tokens)

    async def _update(self, number: int, terminal: Terminal, wait_ms: int, max_tokens: int | None) -> PtyExecUpdate:
        text, tokens = pty_types.truncate_text_by_tokens(await terminal.read(wait_ms / 1000), max_tokens)
        if not terminal.task.done():
            return PtyExecUpdate(number, text.encode(), None, tokens)
        self._terminals.pop(number, None)
        status = _KILLED if terminal.task.cancelled() else terminal.task.result()
        return PtyExecUpdate(None, text.encode(), status, tokens)

    async def pty_terminate_all(self) -> None:
        terminals, self._terminals = self._terminals, {}
        await asyncio.gather(*(terminal.kill() for terminal in terminals.values()))

    # Ports

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        async with self._ports_lock:
            if port not in self._ports:
                self._ports[port] = await self._forwards.enter_async_context(self._box.forward(port))
        return ExposedPortEndpoint(host="127.0.0.1", port=self._ports[port])

    # Files go through commands, since SFTP has only the box's own user.

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        return await self._validate_remote_path_access(path, for_write=for_write)

    async def _pipe(
        self,
        command: Sequence[str],
        *,
        source: IO[bytes] | None = None,
        target: IO[bytes] | None = None,
        user: str | User | None = None,
    ) -> ExecResult:
        stderr = bytearray()

        def output(stream: str, data: bytes) -> None:
            if stream == "stderr":
                stderr.extend(data[: _MAX_STDERR - len(stderr)])
            elif target is not None:
                target.write(data)

        status = await self._stream(command, chunks(b"") if source is None else _blocks(source), output, user)
        return ExecResult(stdout=b"", stderr=bytes(stderr), exit_code=status)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        return await self._read(path, ["cat"], user)

    async def _read_bounded(self, path: Path, *, max_bytes: int) -> bytes:
        with await self._read(path, ["head", "-c", str(max_bytes)], None) as prefix:
            return bytes(prefix.read())

    async def _read(self, path: Path, program: list[str], user: str | User | None) -> io.IOBase:
        place = await self._validate_path_access(path)
        # The test keeps a FIFO from blocking the call for good.
        command = ["sh", "-c", 'test -f "$0" && exec "$@" -- "$0"', place.as_posix(), *program]
        with contextlib.ExitStack() as on_failure:
            content = on_failure.enter_context(tempfile.SpooledTemporaryFile(16 << 20))
            result = await self._pipe(command, target=content, user=user)
            if not result.ok():
                await self._raise_read_error_from_exec(
                    path=Path(path), workspace_path=place, command=command, result=result, user=user
                )
            on_failure.pop_all()
        content.seek(0)
        return cast(io.IOBase, content)

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        place = await self._validate_path_access(path, for_write=True)
        source = _binary(place, data)
        source.read(0)  # refuses a text stream before the file is emptied
        script = 'mkdir -p -- "$1" && { test ! -p "$0" || { echo "$0 is a FIFO" >&2; exit 1; }; } && cat >"$0"'
        command = ["sh", "-c", script, place.as_posix(), place.parent.as_posix()]
        _check_written(place, await self._pipe(command, source=source, user=user))

    # Snapshots

    async def persist_workspace(self) -> io.IOBase:
        with contextlib.ExitStack() as on_failure:
            archive = on_failure.enter_context(tempfile.TemporaryFile())
            result = await self._pipe(_archive.pack_command(self._persist_workspace_skip_relpaths()), target=archive)
            said = result.stderr.decode(errors="replace")
            if not _archive.packed_well(result.exit_code, said):
                raise errors.WorkspaceArchiveReadError(path=self._workspace_root_path(), context={"stderr": said})
            on_failure.pop_all()
        archive.seek(0)
        return cast(io.IOBase, archive)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root = self._workspace_root_path()
        with tempfile.TemporaryFile() as copy:
            await asyncio.to_thread(lambda: shutil.copyfileobj(_binary(root, data), copy))
            try:
                archive = await asyncio.to_thread(_archive.checked, copy)
            except (UnsafeTarMemberError, tarfile.TarError) as error:
                message = f"the snapshot is not a safe, uncompressed tar archive: {error}"
                raise errors.WorkspaceArchiveWriteError(path=root, cause=error, message=message) from error
            with archive:
                await self._prepare_backend_workspace()
                _check_written(root, await self._pipe(["tar", "-xpf", "-"], source=archive))


def _name(user: str | User | None) -> str | None:
    return user.name if isinstance(user, User) else user


def _binary(path: Path, data: io.IOBase) -> IO[bytes]:
    return cast(IO[bytes], coerce_write_payload(path=path, data=data).stream)


async def _blocks(source: IO[bytes]) -> AsyncIterator[bytes]:
    while block := source.read(256 << 10):
        yield block


def _check_written(path: Path, result: ExecResult) -> None:
    if not result.ok():
        message = f"cannot write {path}: {result.stderr.decode(errors='replace').strip()}"
        raise errors.WorkspaceArchiveWriteError(path=path, message=message)


def _transport_error(command: Sequence[str | Path], error: DevgateError) -> errors.ExecTransportError:
    return errors.ExecTransportError(
        command=command,
        message=str(error),
        context={"backend": "devgate", "code": error.code},
        cause=error,
        retryable=True if isinstance(error, BusyError | ConnectError) else None,
    )
