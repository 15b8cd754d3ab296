"""Read errors, logs and stacks for the service's routes."""
