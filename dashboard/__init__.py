"""What operators see: the REST API, the pages, the reports and Prometheus's metrics.

It imports the coordinator and `fl_core`, and nothing of the daemon. Start with `app`, and then read `guard`.
"""
