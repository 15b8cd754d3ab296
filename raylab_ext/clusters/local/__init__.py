"""A cluster on this machine, whose processes belong to the server."""
