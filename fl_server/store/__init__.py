"""All that the coordinator keeps on disk: SQLite for records, and safetensors for checkpoints.

It imports `protocol` for the values that it stores. A change to a table needs a migration. Start with `jobs`.
"""
