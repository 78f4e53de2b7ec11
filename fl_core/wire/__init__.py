"""Protobuf and gRPC. Generated types stop here and at the two drivers."""
