"""The private names of Ray that RayLab uses inside workers."""
