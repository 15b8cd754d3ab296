"""Saved results: the `cache` option. All of it runs in the driver, which alone needs the files."""
