"""Whole nodes, alternatives, assigned ids and gangs, built on Ray's own scheduler."""
