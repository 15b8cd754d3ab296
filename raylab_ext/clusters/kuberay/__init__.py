"""A cluster that is a RayCluster on Kubernetes."""
