import pytest

pytest.register_assert_rewrite(__name__ + ".kernel", __name__ + ".server", __name__ + ".sharing")
