"""The socket between a kernel and the service."""
