"""A workspace as the tar stream that the SDK's snapshots hold."""

import io
import re
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, cast

from agents.sandbox.util.tar_utils import prepare_tar_for_hydration, safe_tar_member_rel_path, validate_tarfile

_HARMLESS = re.compile(r"tar: .*: (file changed as we read it|File removed before we read it|socket ignored)")


def pack_command(skipped: Iterable[Path]) -> list[str]:
    patterns = sorted(re.sub(r"[][*?\\]", r"\\\g<0>", path.as_posix()) for path in skipped)
    return ["env", "LC_ALL=C", "tar", *(f"--exclude=./{pattern}" for pattern in patterns), "-cf", "-", "."]


def packed_well(status: int, stderr: str) -> bool:
    """GNU tar gives 1 when a running program changes a file, and BusyBox's for any failure."""
    lines = stderr.splitlines()
    return status == 0 or status == 1 and bool(lines) and all(map(_HARMLESS.fullmatch, lines))


def checked(archive: IO[bytes]) -> IO[bytes]:
    """Returns the archive ready to unpack, or raises if an entry would land outside the workspace.

    The SDK's strictest check also refuses what ordinary work leaves behind: a virtualenv's link to its Python, hard
    links and FIFOs. Those are harmless in a box, and refusing them would lose the whole workspace.
    """
    archive.seek(0)
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        for member in tar.getmembers():
            if member.islnk():
                safe_tar_member_rel_path(tarfile.TarInfo(member.linkname))
            if member.islnk() or member.isfifo():
                member.type = tarfile.REGTYPE  # for the check of its name; the archive is not changed
        validate_tarfile(tar, allow_external_symlink_targets=True)
    return cast(IO[bytes], prepare_tar_for_hydration(cast(io.IOBase, archive)))
