"""`%%ray`: ordinary cells, run in a group of actors that keep their variables."""
