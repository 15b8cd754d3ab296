"""Changes to how Ray starts and shuts down in a kernel or a script."""
