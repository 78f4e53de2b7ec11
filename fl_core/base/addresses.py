"""HOST:PORT, as users type it."""

import ipaddress
import re

from fl_core.base.errors import InputError

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9][A-Za-z0-9._-]*)):([0-9]{1,5})")


def split_address(address: str, what: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match[3]) < 65536:
        raise InputError(f"{what} is '{address}'. Write HOST:PORT, such as fl.example.org:7443 or [::1]:7443.")
    return match[1] or match[2], int(match[3])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
