"""What a session is made from, and what is saved of it."""

from typing import Literal

from agents.sandbox.session import BaseSandboxClientOptions, SandboxSessionState
from pydantic import ConfigDict, Field


class DevgateSandboxClientOptions(BaseSandboxClientOptions):
    """The box of a new session. `ttl` is in seconds since its last use.

    With `pause_on_exit` the box is stopped when the session ends, in place of being deleted.
    """

    model_config = ConfigDict(extra="forbid")

    type: Literal["devgate"] = "devgate"
    template: str | None = None
    image: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    ttl: float | None = Field(default=None, gt=0)
    exposed_ports: tuple[int, ...] = ()
    pause_on_exit: bool = False


class DevgateSandboxSessionState(SandboxSessionState):
    """It names the box by `thread`, and holds neither the gateway's address nor a key."""

    type: Literal["devgate"] = "devgate"
    thread: str
    options: DevgateSandboxClientOptions
