"""Finding the gateway, and logging in to it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import asyncssh

from ._errors import ConnectError

StrPath = str | os.PathLike[str]

_ALIAS = "devgate"


class UnreachableError(ConnectError):
    """A failure that a gateway's restart would explain."""


@dataclass(frozen=True)
class Login:
    host: str | None
    port: int | None
    key: StrPath | None
    known_hosts: StrPath | None
    ssh_config: StrPath | None
    timeout: float

    async def connect(self) -> asyncssh.SSHClientConnection:
        try:
            settings = self._settings()
            options = asyncssh.SSHClientConnectionOptions(**settings)
            # AsyncSSH would take `UserKnownHostsFile none` as leave to trust any host.
            settings["known_hosts"] = self._trusted(options.known_hosts)
        except (OSError, ValueError) as error:
            raise ConnectError(f"cannot read the SSH settings or the key: {error}") from error
        place = f"{options.host}:{options.port}"
        try:
            return await asyncssh.connect(**settings)
        except (asyncssh.HostKeyNotVerifiable, asyncssh.KeyExchangeFailed) as error:
            raise ConnectError(
                f"the host key of {place} is not the one in known_hosts, or none is there ({error}); "
                "get the gateway's line from its operator, who has it from the command `ssh-config`"
            ) from error
        except asyncssh.PermissionDenied as error:
            raise ConnectError(
                f"{place} accepted no key; name an authorized one with key=, or add it to ssh-agent"
            ) from error
        except (OSError, asyncssh.Error) as error:
            raise UnreachableError(f"cannot reach the gateway at {place}: {str(error) or 'no answer'}") from error

    def _settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "host": self.host or _ALIAS,
            "config": self._config(),
            "username": "agent",
            "preferred_auth": "publickey",
            "connect_timeout": self.timeout,
            "keepalive_interval": 15,
            "keepalive_count_max": 3,
            # Whatever ssh_config says: a box gets nothing of this machine's, and a terminal would change the bytes.
            "agent_forwarding": False,
            "x11_forwarding": False,
            "request_pty": False,
            "send_env": [],
        }
        if self.port is not None:
            settings["port"] = self.port
        if self.key is not None:
            settings |= {"client_keys": [os.path.expanduser(self.key)], "agent_path": None}
        return settings

    def _config(self) -> list[str]:
        if self.ssh_config is not None:
            return [os.path.expanduser(self.ssh_config)]
        own = Path("~/.ssh/config").expanduser()
        paths = [str(own)] if own.is_file() else []
        if self.host or asyncssh.SSHClientConnectionOptions(host=_ALIAS, config=paths, client_keys=None).host != _ALIAS:
            return paths
        states = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
        local = Path(os.environ.get("DEVGATE_STATE_DIR") or states / "devgate", "ssh_config").expanduser()
        if not local.is_file():
            raise ConnectError(
                f"no gateway is known: {own} has no `Host {_ALIAS}`, and there is no {local}; "
                "run `devgate serve`, or give the client a host"
            )
        return [str(local)]

    def _trusted(self, configured: object) -> asyncssh.SSHKnownHosts:
        if self.known_hosts is not None:
            return asyncssh.read_known_hosts(os.path.expanduser(self.known_hosts))
        names = configured if isinstance(configured, list) and configured else ["~/.ssh/known_hosts"]
        paths = [os.path.expanduser(name.replace("%%", "%")) for name in names]
        return asyncssh.read_known_hosts([path for path in paths if os.path.isfile(path)])
