"""gRPC and TLS at the coordinator: who may connect, how fast they may send, and each client's session.

It hands messages to `runtime`, and decides nothing about a job. Start with `service`.
"""
