"""Collect what tasks report, in the kernel."""
