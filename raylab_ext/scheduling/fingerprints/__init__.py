"""Digests of functions and values that are equal in every process, and change when those do."""

from .walker import Fingerprint, Unkeyable, of_function

__all__ = ["Fingerprint", "Unkeyable", "of_function"]
