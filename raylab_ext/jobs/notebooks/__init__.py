"""Run a notebook as a job, and keep an executed copy beside the original."""
