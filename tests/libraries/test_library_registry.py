import importlib
import sys

import pytest

from raylab_ext.libraries import registry
from raylab_ext.libraries.base import Library
from raylab_ext.ray_internals import patches as patching


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Follows a library that has the function `fit`, with a view that wraps the given names."""
    (tmp_path / "own_library.py").write_text("def fit(): return 'plain'")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(patching, "_warned", set())

    def follow(patches, *hooks):
        class View(Library):
            module, title = "own_library", "Own Library"

            def install(self, patches):
                for hook in hooks:
                    patches.wrap(sys.modules[self.module], hook, lambda _: lambda: "watched")

        monkeypatch.setattr(registry, "LIBRARIES", [View])
        registry.follow_libraries(patches, host=None)

    yield follow
    sys.modules.pop("own_library", None)


@pytest.mark.parametrize("is_imported_first", [True, False])
def test_a_view_lasts_from_the_import_to_detaching(follow, is_imported_first):
    finders = list(sys.meta_path)
    if is_imported_first:
        importlib.import_module("own_library")
    with patching.Patches() as patches:
        follow(patches, "fit")
        assert ("own_library" in sys.modules) == is_imported_first
        library = importlib.import_module("own_library")
        assert library.fit() == "watched"
    assert (library.fit(), sys.meta_path) == ("plain", finders)


def test_a_missing_hook_turns_the_view_off_with_one_warning(follow, caplog):
    for _ in range(2):
        with patching.Patches() as patches:
            follow(patches, "fit", "missing")
            assert importlib.import_module("own_library").fit() == "plain"
    (warning,) = caplog.messages
    assert warning.startswith("RayLab can't show the work of Own Library (AttributeError(")
