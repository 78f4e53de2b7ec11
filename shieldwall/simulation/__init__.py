"""Runs a whole federation in one process, on the same state machines as a deployed one."""
