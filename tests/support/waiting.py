import time


def until(condition, timeout=120):
    """The condition's first truthy value. A failed assertion or lookup counts as "not yet"."""
    began = time.monotonic()
    while True:
        waited = time.monotonic() - began
        is_last = waited > timeout
        try:
            value = condition()
            assert value, f"still {value!r} after {timeout} s"
            return value
        except (AssertionError, LookupError):
            if is_last:
                raise
        # Most conditions make the server poll Ray, which takes CPU from what is waited for.
        time.sleep(min(0.5, 0.1 + waited / 10))
