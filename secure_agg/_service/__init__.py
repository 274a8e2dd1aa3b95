"""The executor service, over TFF's `ExecutorGroup` gRPC protocol, and its client."""
