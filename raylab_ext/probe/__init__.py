"""The program that runs Ray's worker with each feature's hooks in place."""
