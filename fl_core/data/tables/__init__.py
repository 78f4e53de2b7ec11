"""Tables with a row for each record, as people and spreadsheets save them.

It imports `dataset`, and knows nothing of images. Start with `sheets`.
"""
