"""What RayLab writes to a cell's output or a script's terminal."""
