"""Which version of the protocol two releases speak to each other."""

from fl_core.base.errors import ShieldwallError

Versions = tuple[int, int]
"""The oldest and the newest that one end speaks."""


class VersionError(ShieldwallError):
    pass


def agree(*, client: Versions, coordinator: Versions) -> int:
    newest = min(client[1], coordinator[1])
    if newest < max(client[0], coordinator[0]):
        older = "this site" if client[1] < coordinator[0] else "the coordinator"
        raise VersionError(
            f"The client speaks protocol {_words(client)}, and the coordinator {_words(coordinator)}. "
            f"Upgrade Shieldwall at {older}."
        )
    return newest


def _words(versions: Versions) -> str:
    return str(versions[1]) if versions[0] >= versions[1] else f"{versions[0]} to {versions[1]}"
