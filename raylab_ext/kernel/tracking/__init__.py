"""Count the tasks that each cell submitted, and cancel them."""
