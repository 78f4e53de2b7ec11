"""What a site keeps on disk: its identity, its ledger and the last model.

It imports `protocol` for the values that it stores, and nothing above it. Start with `ledger`.
"""
