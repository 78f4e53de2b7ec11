"""The coordinator. It imports `fl_core`, and nothing of the daemon or the dashboard.

Its layers, from the top, are `server`, `intake`, `transport`, `runtime`, `store`, `protocol`, `strategy` and
`records`. Start with `protocol.coordinator`.
"""
