"""Benchmarks of work that takes GPUs, and of not doing that work twice."""
