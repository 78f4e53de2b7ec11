"""What is kept of a job: the same in the store, the REST API and `rounds.jsonl`.

These are plain values, which every layer of the coordinator may import. Start with `rounds`.
"""
