"""`kind: statistics`: what the sites count of their records, and what the sum of those counts says.

It may import `learning` and all below it, and no torch. Start with `census`. Sites read their records into it in
`fl_client.training.describing`.
"""
