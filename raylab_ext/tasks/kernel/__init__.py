"""Follow a driver's own work, in its process."""
