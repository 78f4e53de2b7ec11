"""Drives the key holder over a connection to the coordinator."""

import logging
import math

from fl_client.protocol.keyholder import KeyHolder
from fl_client.protocol.policy import Policy
from fl_client.store.folder import ClientFolder
from fl_client.transport.reconnect_loop import ReconnectLoop
from fl_core.base import release
from fl_core.base.errors import printable
from fl_core.wire.messages import KEY_HOLDER, PROTOCOL, Decrypted, Hello, Message, Welcome

log = logging.getLogger(__name__)


class KeyHolderDaemon(ReconnectLoop):
    def __init__(self, folder: ClientFolder, policy: Policy | None = None) -> None:
        super().__init__(folder)
        self._policy = policy or Policy()
        self._holder = KeyHolder(folder.membership.name, folder.key(), policy)

    def _hello(self) -> Hello:
        policy = self._policy
        unpinned = policy.peers is None
        return Hello(
            PROTOCOL, policy.unit, policy.delta, math.inf, release.version(), KEY_HOLDER, default_policy=unpinned
        )

    def _begin(self, welcome: Welcome) -> None:
        """It has no ledger, and no part in a round to leave."""

    def _handle(self, source: object, content: object) -> None:
        for reply in self._holder.receive(content) if isinstance(content, Message) else []:
            if isinstance(reply, Decrypted):
                what = f"group {reply.group} in {reply.round_id} of job {printable(reply.job_id)}"
                if reply.detail:
                    log.warning("Refused the sum of %s: %s", what, printable(reply.detail))
                else:
                    log.info("Opened the sum of %s.", what)
            self._session.send(reply)
