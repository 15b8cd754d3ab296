"""The private names that are used inside a worker. This needs only Ray and the standard library."""
