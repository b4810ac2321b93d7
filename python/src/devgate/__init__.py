"""A client for devgate's boxes. The frameworks' adapters are `devgate.deepagents` and `devgate.openai_agents`."""

from ._async import AsyncBox, AsyncClient
from ._errors import (
    BusyError,
    CommandTimeoutError,
    ConnectError,
    ConnectionLostError,
    DevgateError,
    NotFoundError,
    QuotaError,
)
from ._result import Result
from ._sync import Box, Client

__all__ = [
    "AsyncBox",
    "AsyncClient",
    "Box",
    "BusyError",
    "Client",
    "CommandTimeoutError",
    "ConnectError",
    "ConnectionLostError",
    "DevgateError",
    "NotFoundError",
    "QuotaError",
    "Result",
]
