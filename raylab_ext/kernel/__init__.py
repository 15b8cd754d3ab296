"""What runs in a kernel or script: `ray_init`, the magics, and the tracking of tasks."""
