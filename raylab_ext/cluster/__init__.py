"""Only the entry point that a RayLab 0.1 server runs. The clusters are in `clusters`."""
