"""The messages between a coordinator and its clients, and their form as protobuf frames.

Generated types stop here and at the two transports. It imports only the layers below it. Start with `messages`.
"""
