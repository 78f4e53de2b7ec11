"""gRPC's settings for both ends, in one place because they only work as a pair.

A server hangs up on a client that pings more often than it allows.
"""

HEARTBEAT_SECONDS = 10
SILENCE_SECONDS = 120
# Sites dial whatever address was advertised, a proxy's included, so the coordinator's certificate
# carries this fixed name. Only the federation's own CA is trusted, and it signs it for no one else.
COORDINATOR_NAME = "coordinator.shieldwall.invalid"
MAX_LIST_LENGTH = LEDGER_ENTRIES_PER_MESSAGE = 500
# The coordinator's frames may hold a job file.
MAX_CLIENT_FRAME_BYTES, MAX_COORDINATOR_FRAME_BYTES = 1 << 20, 4 << 20
MAX_CALLS_AT_ONCE = 8
# What a client may send ahead of the coordinator's reading, and so also in one round trip.
UNREAD_BYTES = 1 << 20

_PING_MS = 30_000
_BOTH = [
    ("grpc.keepalive_time_ms", _PING_MS),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
CLIENT_OPTIONS = [
    *_BOTH,
    ("grpc.ssl_target_name_override", COORDINATOR_NAME),
    ("grpc.max_receive_message_length", MAX_COORDINATOR_FRAME_BYTES),
]
SERVER_OPTIONS = [
    *_BOTH,
    ("grpc.http2.min_ping_interval_without_data_ms", _PING_MS // 3),
    ("grpc.max_receive_message_length", MAX_CLIENT_FRAME_BYTES),
    ("grpc.max_concurrent_streams", MAX_CALLS_AT_ONCE),
    # gRPC would widen each client's window to tens of megabytes, and hold all that while the engine is busy.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", UNREAD_BYTES),
    ("grpc.max_connection_idle_ms", 30_000),
    ("grpc.server_handshake_timeout_ms", 30_000),
    # Otherwise a second coordinator could bind the same port and take half of the connections.
    ("grpc.so_reuseport", 0),
]
