"""Making, resuming and deleting sessions."""

import uuid
from typing import Self

from agents.sandbox import Manifest, SnapshotSpec, resolve_snapshot
from agents.sandbox.errors import MountConfigError
from agents.sandbox.session import BaseSandboxClient, Dependencies, Instrumentation, SandboxSession, SandboxSessionState
from agents.sandbox.snapshot import SnapshotBase

from .._async import AsyncClient
from ._session import DevgateSandboxSession, make_box
from ._state import DevgateSandboxClientOptions, DevgateSandboxSessionState


class DevgateSandboxClient(BaseSandboxClient[DevgateSandboxClientOptions | None]):
    """Gives each session a box. Without a `client` it has one of its own, for the default gateway."""

    backend_id = "devgate"
    supports_default_options = True

    def __init__(
        self,
        client: AsyncClient | None = None,
        *,
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
    ) -> None:
        if client is not None and not isinstance(client, AsyncClient):
            raise TypeError("DevgateSandboxClient takes a devgate.AsyncClient")
        self._client = client or AsyncClient()
        self._owns_client = client is None
        self._instrumentation = instrumentation
        self._dependencies = dependencies

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: DevgateSandboxClientOptions | None = None,
    ) -> SandboxSession:
        options = options or DevgateSandboxClientOptions()
        if not isinstance(options, DevgateSandboxClientOptions):
            raise TypeError(f"the options must be DevgateSandboxClientOptions, not {type(options).__name__}")
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        if manifest.mount_targets():
            raise MountConfigError(message="a box cannot mount storage; copy the files, or bind them in its template")
        if any(grant.host_path is not None for grant in manifest.extra_path_grants):
            raise ValueError("a box cannot reach a host_path; use LocalDir, or bind the folder in its template")
        session_id = uuid.uuid4()
        state = DevgateSandboxSessionState(
            session_id=session_id,
            manifest=manifest,
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            exposed_ports=options.exposed_ports,
            options=options,
            thread=await make_box(self._client, options),
        )
        return self._session(state)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """The session's start finds the box again, or else fills a new one from the snapshot or the manifest."""
        if not isinstance(state, DevgateSandboxSessionState):
            raise TypeError(f"the state must be a DevgateSandboxSessionState, not {type(state).__name__}")
        state.assert_path_grants_rebound()
        return self._session(state)

    def _session(self, state: DevgateSandboxSessionState) -> SandboxSession:
        inner = DevgateSandboxSession(self._client, state)
        session = self._wrap_session(inner, instrumentation=self._instrumentation)
        # A hook that fails makes the SDK skip the snapshot, and only the wrapper learns of that.
        session.register_pre_stop_hook(inner._expect_snapshot)
        return session

    async def delete(self, session: SandboxSession) -> SandboxSession:
        """The runner calls this after every run, so it leaves a box with `pause_on_exit` or unsaved work."""
        if not isinstance(session._inner, DevgateSandboxSession):
            raise TypeError("the session is not one of DevgateSandboxClient's")
        await session._inner.shutdown()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, DevgateSandboxSessionState)

    async def close(self) -> None:
        """Closes the connection, unless it is the caller's."""
        if self._owns_client:
            await self._client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
