"""What can go wrong, other than with a file."""

from ._result import Result


class DevgateError(Exception):
    """A failure of the gateway, a box or the way to them. `code` is stable, and the message is for people."""

    code = "failed"


class ConnectError(DevgateError):
    """The gateway could not be reached, is not trusted, or refused the key. The call did nothing."""

    code = "connect"


class ConnectionLostError(DevgateError):
    """The connection ended, or the gateway shut down, during the call. It may have taken effect, and is not retried."""

    code = "connection_lost"


class QuotaError(DevgateError):
    """The owner has all that their limits allow. The call did nothing."""

    code = "quota"


class BusyError(DevgateError):
    """The gateway cannot take the call now. The call did nothing."""

    code = "busy"


class NotFoundError(DevgateError):
    """The box, or something else that the call names, does not exist."""

    code = "not_found"


class CommandTimeoutError(DevgateError, TimeoutError):
    """A command used up its time, and it and its processes were killed. `result` has its output until then."""

    code = "timeout"
    result: Result


def from_code(code: str, message: str) -> DevgateError:
    """Returns the error for one of the gateway's codes."""
    if code == "shutdown":
        return ConnectionLostError(message)
    kinds = {kind.code: kind for kind in (QuotaError, BusyError, NotFoundError)}
    error = kinds.get(code, DevgateError)(message)
    error.code = code
    return error
