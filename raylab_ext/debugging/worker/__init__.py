"""Capture failures and run the debugger, in a worker."""
