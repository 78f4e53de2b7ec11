"""One class for each `training.algorithm`: what it adds to training, keeps, sends and refuses.

Nothing here imports torch. An algorithm names its `terms`, and `fl_client.training.objectives` carries them out.
Start with `algorithm`; `table` finds a job's.
"""
