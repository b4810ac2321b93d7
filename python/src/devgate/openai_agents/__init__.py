"""Boxes as the sandboxes of the OpenAI Agents SDK."""

try:
    from ._client import DevgateSandboxClient
    from ._session import DevgateSandboxSession
    from ._state import DevgateSandboxClientOptions, DevgateSandboxSessionState
except ModuleNotFoundError as error:
    raise ImportError(f"{error}; install this package with its extra `openai-agents`") from error

__all__ = ["DevgateSandboxClient", "DevgateSandboxClientOptions", "DevgateSandboxSession", "DevgateSandboxSessionState"]
