"""What the clusters have in common whose machines RayLab gets: Slurm, SSH and KubeRay."""
