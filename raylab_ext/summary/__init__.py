"""Clusters, runs and their history as text and HTML, for front ends that show no strips."""
