"""What a site does with a finished model and its own records: tuning it, and comparing it with one trained alone.

It imports the daemon's training and its folder, and sends nothing anywhere. Start with `personalising`.
"""
