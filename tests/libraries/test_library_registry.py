import importlib
import sys
from types import SimpleNamespace

import pytest

from raylab_ext.libraries import follow as following
from raylab_ext.libraries.base import Library
from raylab_ext.ray_internals import patches as patching
from raylab_ext.ray_internals.features import FEATURES, Feature


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Follows a library that has the function `fit`, with a view that wraps the given names."""
    (tmp_path / "own_library.py").write_text("def fit(): return 'plain'")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(patching, "_warned", set())
    feature = Feature("show the work of Own Library")
    FEATURES.remove(feature)

    class Own(Library):
        __module__, module = "own_view", "own_library"

    def follow(patches, *hooks):
        def install(host, patches):
            for hook in hooks:
                patches.wrap(sys.modules[Own.module], hook, lambda _: lambda: "watched")

        view = SimpleNamespace(FEATURE=feature, install=install)
        monkeypatch.setitem(sys.modules, "own_view.kernel", view)
        monkeypatch.setattr(following, "LIBRARIES", {"own": Own()})
        following.follow_libraries(patches, host=None)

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
