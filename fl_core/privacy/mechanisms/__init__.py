"""One mechanism for each privacy unit: what it charges, where its noise goes, and which accounts it bounds.

Start with `mechanism`. `table` finds a job's. A new unit is a file here, and a case in that table.
"""
