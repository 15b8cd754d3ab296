import os

import pytest

needs_namespace = pytest.mark.skipif(
    not os.environ.get("RAYLAB_TEST_ISOLATED"), reason="needs the namespaces of scripts/isolated"
)
