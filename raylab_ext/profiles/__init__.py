"""Profiles: what a cluster is called, how it is configured, and which nodes it gets."""
