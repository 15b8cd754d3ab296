"""Clusters and queues, free of Jupyter. A server hosts this, or else a script hosts its own."""
