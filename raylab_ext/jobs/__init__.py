"""Submit cells and scripts as Ray jobs, and follow them."""
