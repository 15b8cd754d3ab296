"""A cluster whose nodes are Slurm jobs."""
