"""Training and evaluation on the site's own records. It is the only part of the client that imports torch.

It does the work that `protocol` asks for, and neither stores nor sends anything. Start with `learner`.
"""
