"""The driver's end of the debugger, and the cells' source."""
