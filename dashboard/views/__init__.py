"""The state of jobs and clients, stored and live together. The API, the pages, the CSV files and the metrics show this.

They read the coordinator's `Server`, and import no route. Start with `jobs`.
"""
