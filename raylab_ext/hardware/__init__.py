"""What this machine has: NVIDIA GPUs, and the CPU and memory that it may use."""
