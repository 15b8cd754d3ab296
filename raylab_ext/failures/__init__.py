"""Why a task failed: its cause, its frames, and the groups of tasks that failed alike."""
