"""The state of every task, actor and placement group, and the sources of that state."""
