"""Poll a running cluster from the service, and build the cells that users see."""
