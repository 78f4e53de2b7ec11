"""The model card of a job that has ended: what the model is, who trained it, at what cost in privacy, and how well.

It is made from the coordinator's store when it is asked for. `card` is the document. Start with `building`.
"""
