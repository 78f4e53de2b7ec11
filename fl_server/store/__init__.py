"""What the coordinator keeps on disk: SQLite for records, safetensors for checkpoints."""
