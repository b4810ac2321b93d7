"""A box as the backend of a DeepAgents agent."""

import asyncio
import errno

from ._errors import CommandTimeoutError
from ._sync import Box

try:
    from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
    from deepagents.backends.sandbox import BaseSandbox
except ModuleNotFoundError as error:
    raise ImportError(f"{error}; install this package with its extra `deepagents`") from error

__all__ = ["DevgateSandbox"]

# Linux takes an argument of 128 KiB, and DeepAgents puts the text of an edit in its command.
_LONG_COMMAND = 100 << 10

_FILE_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.EINVAL: "invalid_path",
}


class DevgateSandbox(BaseSandbox):
    """Runs an agent's commands and file tools in a box, which stays the caller's to delete.

    `timeout` is for the commands that state none, in seconds; 0 is no limit.
    """

    def __init__(self, box: Box, *, timeout: int = 30 * 60) -> None:
        if not isinstance(box, Box):
            raise TypeError("DevgateSandbox takes a Box from devgate.Client, which serves async agents too")
        self._box = box
        self._timeout = timeout

    @property
    def id(self) -> str:
        return self._box.thread

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return self._box._loop.wait(self._execute(command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        # The inherited one waits on a thread, where a cancellation would not reach the command.
        return await asyncio.wrap_future(self._box._loop.submit(self._execute(command, timeout)))

    async def _execute(self, command: str, timeout: int | None) -> ExecuteResponse:
        if not command.strip():
            raise ValueError("the command is empty")  # which DeepAgents passes on to the model
        stdin = notice = ""
        if len(command.encode()) > _LONG_COMMAND:
            command, stdin = 'eval "$(cat)"', command
        seconds = self._timeout if timeout is None else timeout
        try:
            result = await self._box._box.run(command, timeout=seconds or None, stdin=stdin)
        except CommandTimeoutError as error:  # the model chose the command, and can choose another
            result, notice = error.result, f"Error: {error}."
        output = ""
        for part in filter(None, (result.stdout, result.stderr, notice)):
            output += part if not output or output.endswith("\n") else "\n" + part
        return ExecuteResponse(output=output, exit_code=result.exit_code, truncated=result.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = [FileUploadResponse(path) for path, _ in files]
        for response, (path, content) in zip(responses, files, strict=True):
            try:
                self._box.write(_absolute(path), content)
            except (OSError, ValueError) as error:
                response.error = _file_error(error)
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = [FileDownloadResponse(path) for path in paths]
        for response in responses:
            try:
                response.content = self._box.read(_absolute(response.path))
            except (OSError, ValueError) as error:
                response.error = _file_error(error)
        return responses


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(f"{path!r} is not absolute")
    return path


def _file_error(error: OSError | ValueError) -> str:
    return _FILE_ERRORS.get(error.errno, str(error)) if isinstance(error, OSError) else "invalid_path"
