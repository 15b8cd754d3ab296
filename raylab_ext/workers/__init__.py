"""Start Ray's workers and nodes. This code needs only the standard library and Ray."""
