"""Files over SFTP, with the errors that Python's own files give."""

import asyncio
import contextlib
import errno
import os
import posixpath
import secrets
import stat
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import asyncssh
from asyncssh import SFTPClient

_BLOCK = 4 << 20
_AT_ONCE = 16

# A step copies one entry, and returns the entries below it.
_Entries = list[tuple[Path, str]]


def _os_error(number: int, path: object) -> OSError:
    return OSError(number, os.strerror(number), str(path))


@contextlib.contextmanager
def _about(path: str) -> Iterator[None]:
    if "\0" in path or len(_raw(path)) > 4096:
        raise ValueError(f"a path has at most 4,096 bytes and no NUL; not {path[:80]!r}")
    try:
        yield
    except asyncssh.SFTPNoSuchFile:
        raise _os_error(errno.ENOENT, path) from None
    except asyncssh.SFTPPermissionDenied:
        raise _os_error(errno.EACCES, path) from None
    except asyncssh.SFTPBadMessage:  # which is how sftp-server reports both a long name and EINVAL
        raise OSError(errno.EINVAL, "The name is too long or not valid", path) from None
    except asyncssh.SFTPFailure as error:
        reason = "The box refused it; its disk may be full or read-only" if error.reason == "Failure" else error.reason
        raise OSError(errno.EIO, reason, path) from None


def _raw(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def _check_regular(mode: int, path: object) -> None:
    if stat.S_ISDIR(mode):
        raise _os_error(errno.EISDIR, path)
    if not stat.S_ISREG(mode):  # a FIFO would block, and a device may never end
        raise OSError(errno.EINVAL, "Not a regular file", str(path))


async def read(sftp: SFTPClient, path: str, into: BinaryIO, max_size: int | None = None) -> None:
    with _about(path):
        attrs = await sftp.stat(_raw(path))
        _check_regular(attrs.permissions or 0, path)
        # The size is only a hint: a file may grow, and those of /proc state none.
        size, done = attrs.size or 0, 0
        async with sftp.open(_raw(path), "rb") as file:
            while max_size is None or max(size, done) <= max_size:
                block: bytes = await file.read(min(max(size - done, 64 << 10), _BLOCK), done)
                if not block:
                    return
                done += into.write(block)
        raise OSError(errno.EFBIG, f"The file has over {max_size} bytes; download it, or raise max_size", path)


async def write(sftp: SFTPClient, path: str, source: BinaryIO, mode: int | None = None) -> None:
    if path.endswith("/"):
        raise _os_error(errno.EISDIR, path)
    with _about(path):
        try:
            old = (await sftp.stat(_raw(path))).permissions or 0
        except asyncssh.SFTPNoSuchFile:
            await _make_folders(sftp, posixpath.dirname(path))
        else:
            _check_regular(old, path)
            if mode is not None and not old & stat.S_IWUSR:  # an earlier copy of a read-only file, as Git's are
                with contextlib.suppress(asyncssh.SFTPPermissionDenied):
                    await sftp.chmod(_raw(path), stat.S_IMODE(old) | stat.S_IWUSR)
        async with sftp.open(_raw(path), "wb", asyncssh.SFTPAttrs(permissions=mode)) as file:
            if mode is not None:
                with contextlib.suppress(asyncssh.SFTPPermissionDenied):  # another user's file keeps its mode
                    await file.chmod(mode)
            while block := source.read(_BLOCK):
                await file.write(block)


async def _make_folders(sftp: SFTPClient, path: str) -> None:
    missing = []
    while path.strip("/") and not await sftp.isdir(_raw(path)):
        missing.append(path)
        path = posixpath.dirname(path)
    for folder in reversed(missing):
        try:
            await sftp.mkdir(_raw(folder))
        except asyncssh.SFTPFailure:
            if not await sftp.lexists(_raw(folder)):
                raise
            if not await sftp.isdir(_raw(folder)):  # else another call has just made it
                raise _os_error(errno.ENOTDIR, folder) from None


async def upload(sftp: SFTPClient, source: Path, target: str) -> None:
    async def step(local: Path, remote: str) -> _Entries:
        mode = local.stat(follow_symlinks=local == source).st_mode
        with _about(remote):
            if stat.S_ISDIR(mode):
                await _make_folders(sftp, remote)
                return [(child, posixpath.join(remote, child.name)) for child in local.iterdir()]
            if stat.S_ISLNK(mode):
                with contextlib.suppress(asyncssh.SFTPNoSuchFile):
                    if stat.S_ISDIR((await sftp.lstat(_raw(remote))).permissions or 0):
                        raise _os_error(errno.EISDIR, remote)
                    await sftp.remove(_raw(remote))
                await sftp.symlink(os.fsencode(os.readlink(local)), _raw(remote))
            elif stat.S_ISREG(mode) or local == source:
                _check_regular(mode, local)
                with local.open("rb") as file:
                    if local != source and await sftp.islink(_raw(remote)):  # else another file would be overwritten
                        await sftp.remove(_raw(remote))
                    await write(sftp, remote, file, mode & 0o777)
        return []

    await _walk(step, source, target)


async def download(sftp: SFTPClient, source: str, target: Path) -> None:
    """The box chooses the names and the links, so nothing is written through a link below target."""

    async def step(local: Path, remote: str) -> _Entries:
        top = local == target
        with _about(remote):
            mode = (await sftp.stat(_raw(remote), follow_symlinks=top)).permissions or 0
            if stat.S_ISDIR(mode):
                if not top and local.is_symlink():
                    raise OSError(errno.ENOTDIR, "A link is in the folder's place", str(local))
                local.mkdir(parents=top, exist_ok=True)
                names = [os.fsdecode(name) for name in await sftp.listdir(_raw(remote))]
                return [(_child(local, n), posixpath.join(remote, n)) for n in names if n not in (".", "..")]
            if stat.S_ISLNK(mode):
                with _replacing(local) as draft:
                    draft.symlink_to(os.fsdecode(await sftp.readlink(_raw(remote))))
            elif stat.S_ISREG(mode) or top:
                if top and local.exists():  # a link, such as /dev/stdout, is judged by where it leads
                    _check_regular(local.stat().st_mode, local)
                local.parent.mkdir(parents=True, exist_ok=True)
                with _replacing(local) as draft:
                    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode & 0o777)) as file:
                        await read(sftp, remote, file)
        return []

    await _walk(step, target, source)


def _child(folder: Path, name: str) -> Path:
    if not name or Path(name).name != name:
        raise OSError(errno.EINVAL, "The box listed a name that is not a file's", name)
    return folder / name


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    if path.exists() and not path.is_symlink():
        _check_regular(path.stat().st_mode, path)
    draft = path.with_name(f".devgate-{secrets.token_hex(8)}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


async def _walk(step: Callable[[Path, str], Awaitable[_Entries]], local: Path, remote: str) -> None:
    todo = [(local, remote)]
    while todo:
        batch = todo[-_AT_ONCE:]
        del todo[-_AT_ONCE:]
        for outcome in await asyncio.gather(*(step(*entry) for entry in batch), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            todo += outcome
