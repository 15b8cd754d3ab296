"""The count of the tasks that each cell submitted, and the means to cancel them."""
