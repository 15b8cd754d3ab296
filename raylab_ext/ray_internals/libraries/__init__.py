"""The private names of Ray's libraries, in a module for each. None imports its library early."""
