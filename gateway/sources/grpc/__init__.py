"""Tools from the methods of a gRPC server."""
