"""Start the nodes of a cluster, and tell its autoscaler of them."""
