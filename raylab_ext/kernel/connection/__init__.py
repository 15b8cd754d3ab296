"""How a kernel reaches the service, and how it becomes a driver of a cluster and leaves it."""
