"""Threads and time at a site: the daemons that drive the state machines and carry out their effects.

It may import every other layer of the client, but is handed its learner, and so loads no torch. Start with `daemon`.
"""
