"""What the coordinator and the clients share. It imports no other package of ours.

Its layers, from the top, are `review`, `statistics`, `learning`, `data`, `privacy`, `secagg`, `wire`, `vectors`, `job`
and `base`. Start with `job.schema`.
"""
