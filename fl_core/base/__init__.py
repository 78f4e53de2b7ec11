"""What every layer needs: errors, files, names, documents, randomness, identity and metrics.

It imports nothing else of ours. Start with `errors`, which says who is at fault for each kind of failure.
"""
