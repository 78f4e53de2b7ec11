"""Evasion attacks, for training and for evaluation alike.

They take their goal from the job's task, and import no model. Start with `evasion`.
"""
