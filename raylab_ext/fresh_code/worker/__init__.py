"""A worker's part in keeping tasks from old code."""
