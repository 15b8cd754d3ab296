"""What runs on a Slurm or SSH node, which needs Ray but not RayLab.

The service starts `bootstrap` there. That connects back, receives the `worker` package, and runs
`agent`, which starts the node's raylet and ends all of its processes once the connection ends.
"""
