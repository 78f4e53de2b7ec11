"""gRPC and TLS at a site: enrolling, dialling the coordinator, and dialling again.

It imports `store` for the site's identity, and decides nothing about a job. Start with `reconnect_loop`.
"""
