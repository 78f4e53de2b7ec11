"""`job init`: a first job, with comments, from a sample of the data.

It imports `fl_core`, and sends nothing. Start with `job_text`, which puts together what the other files draft.
"""
