"""Checks that the tests of every kind of cluster run."""
