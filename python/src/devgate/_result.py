"""What a command gives."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """How a command ended. `exit_code` is 128 plus the signal's number if a signal ended it."""

    exit_code: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    truncated: bool

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")
