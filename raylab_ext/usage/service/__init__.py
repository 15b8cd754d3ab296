"""Join the readings of nodes and GPUs to the work that runs there."""
