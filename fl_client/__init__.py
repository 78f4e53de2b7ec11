"""The client: all that runs at a site. It imports `fl_core`, and nothing of the coordinator.

Its layers, from the top, are `runtime`, `transport`, `training`, `store` and `protocol`. Start with
`protocol.participant`, which makes every decision.
"""
