"""Differential privacy: what was released, and what it cost."""
