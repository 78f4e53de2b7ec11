"""What a job protects, costs and withstands. The coordinator, the sites and `job check` all ask it.

It may import every other layer of `fl_core`, and loads no torch. Start with `feasibility`.
"""
