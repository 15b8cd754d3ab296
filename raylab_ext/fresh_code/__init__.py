"""Keep tasks from running old code, and name the work that still does."""
