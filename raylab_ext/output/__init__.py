"""Show what tasks print under the cells that they belong to."""
