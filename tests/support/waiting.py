import time


def until(condition, timeout=120):
    """The condition's first truthy value. Its failed assertions count as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        is_last = time.monotonic() > deadline
        try:
            value = condition()
            assert value, f"still {value!r} after {timeout} s"
            return value
        except AssertionError:
            if is_last:
                raise
        time.sleep(0.1)
