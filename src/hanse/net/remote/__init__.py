"""The transport between machines, from the gRPC stream up to the playing of one party."""
