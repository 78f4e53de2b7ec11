"""Which web proxy gRPC dials through, so that a message can say so.

gRPC reads only the lower-case variables, and takes only an `http://` proxy, to which it sends CONNECT. TLS still runs
from the site to the coordinator.
"""

import os

_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")


def proxy_advice() -> str:
    """For a connection that has failed. It never quotes a variable, which may hold a password."""
    if used := next((name for name in _PROXY_VARIABLES if os.environ.get(name)), None):
        if not os.environ[used].startswith("http://"):
            return f" gRPC ignores {used}, since it does not begin with http://."
        return (
            f" Unless no_proxy lists that host, it is dialled through the proxy in {used}, "
            "which must allow CONNECT to that port, and must not inspect TLS."
        )
    if ignored := next((name for name in _PROXY_VARIABLES if os.environ.get(name.upper())), None):
        return f" gRPC ignores {ignored.upper()}. If this network needs that proxy, set {ignored}, in lower case."
    return ""
