"""Notice changes to code and environment, refresh the workers, and say what stays old."""
