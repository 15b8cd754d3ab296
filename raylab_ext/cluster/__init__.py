"""The local cluster: its head process, the owner of that process, and its dashboard."""
