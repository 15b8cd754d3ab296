"""Every use of a private name of Ray's. `features.py` says which feature needs which names.

Ray may drop any of them, so a module here reaches for one only once it is called.
"""
