"""The layers and the equations of PIRF and NGPA. `fl_client.training.regularisers` trains with them.

It imports torch and the job's sections. Start with `additions`, which puts their layers into a model.
"""
