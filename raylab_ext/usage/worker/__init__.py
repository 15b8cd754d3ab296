"""Measure the tasks of one worker. This imports only the standard library."""
