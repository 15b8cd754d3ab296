"""The records that RayLab's processes exchange, and the units and errors that all of them use."""
