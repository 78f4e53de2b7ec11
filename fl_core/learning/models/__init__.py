"""Builds the model that a job names, gives it its first weights, and turns it into one vector and back.

It imports the tasks, `dp` for its check, and `few_samples` for its layers. Start with `factory`.
"""
