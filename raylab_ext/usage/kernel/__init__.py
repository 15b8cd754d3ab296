"""Add up what workers measure, and find what holds objects in the notebook."""
