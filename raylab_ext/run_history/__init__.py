"""Runs that outlast their kernel, their cluster and the server."""
