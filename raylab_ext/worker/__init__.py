"""Programs that run in Ray's worker processes. They import nothing else of RayLab."""
