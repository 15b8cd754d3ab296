"""Follow a driver's work through Ray's State API, in the service."""
