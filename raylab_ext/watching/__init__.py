"""What the service reads from a running cluster: one poller, its snapshots, logs and errors."""
