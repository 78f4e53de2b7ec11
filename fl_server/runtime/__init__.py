"""Threads and time at the coordinator: it drives the state machines, and carries out their effects.

It imports `store` and `protocol`, and touches no socket. Only `worker`'s own process loads torch. Start with `engine`.
"""
