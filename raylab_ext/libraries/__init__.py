"""Show the work of Ray's libraries in their own units. `base.py` states the contract."""
