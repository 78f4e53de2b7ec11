"""Tables with a row for each record, as people, spreadsheets and databases save them.

A file in any of the `formats` becomes a `grid` of text. That is kept as a `Sheet` of `cells`, whatever the job.
`features` then fits it to one job. It imports `dataset`, and knows nothing of images. Start with `sheets`.
"""
