"""Why work waits or can never start, and the wording of that. Nothing here does I/O."""
