"""The socket between a kernel and the service."""

VERSION = 3
"""The version of the messages. A kernel and a server work together if theirs are equal."""
