"""Manages clusters and their kernels. A Jupyter server hosts this, or else a script does."""
