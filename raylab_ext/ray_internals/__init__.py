"""Every use of a private Ray API. Each has a contract test in `tests/integration`."""
