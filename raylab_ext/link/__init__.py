"""The socket between a kernel and the service."""

VERSION = 2
"""The version of the messages. A kernel and a server work together if theirs are equal."""
