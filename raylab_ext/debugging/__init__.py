"""Errors with their variables, logs, stacks and the debugger."""
