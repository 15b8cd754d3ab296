"""`raylab.report`, its curves, and the ranks that others wait for."""
