"""Logs a job to an MLflow tracking store, from the operator's machine. The coordinator knows nothing of MLflow.

MLflow is an extra, and only `session` may be the first to import it. Start with `logging_job`.
"""
