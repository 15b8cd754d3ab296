"""A mistake in `c.RayLab` is named, and never allows more than was meant."""

import math

import pytest
from traitlets.config import Config

from raylab_ext.records.errors import RayLabError
from raylab_ext.service.configuration import Options, stored_options


def options(**settings):
    return Options(config=Config({"RayLab": settings}))


@pytest.mark.parametrize(
    ("key", "value", "setting", "expected"),
    [
        ("history_days", "none", "history_days", 0),
        ("history_days", None, "history_days", 0),
        ("history_days", math.nan, "history_days", 0),
        ("history_day", 7, "history_days", 0),
        ("allow_local", "no", "allow_local", False),
        ("allow_locals", False, "allow_local", False),
        ("allow_simulation", "off", "allow_simulation", False),
        ("serve_ray_init", "no", "serve_ray_init", False),
        ("warm_workers", None, "warm_workers", False),
        ("idle_timeout", math.nan, "idle_timeout", 3600),
        ("idle_timeout", -1, "idle_timeout", 3600),
        ("autostart", "perhaps", "autostart", False),
    ],
)
def test_a_mistake_gives_the_cautious_value(key, value, setting, expected):
    loaded = options(**{key: value})
    assert getattr(loaded, setting) == expected
    assert list(loaded.mistakes) == [key]
    assert f"c.RayLab.{key}" in loaded.mistakes[key]


def test_a_misspelt_key_leaves_the_right_one_in_force():
    loaded = options(history_day=1, history_days=7)
    assert (loaded.history_days, list(loaded.mistakes)) == (7, ["history_day"])


@pytest.mark.parametrize("settings", [{"offered_profiles": ["cpu", 3]}, {"offered_profile": []}])
def test_a_mistake_in_the_offered_profiles_offers_none(settings):
    options().policy().check("cpu", is_local=True)
    with pytest.raises(RayLabError, match="offered_profiles") as refusal:
        options(**settings).policy().check("cpu", is_local=True)
    assert "raylab doctor" in refusal.value.hint


def test_a_script_saves_no_history_if_the_config_file_is_broken(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path))
    assert stored_options().history_days == 30
    (tmp_path / "jupyter_server_config.py").write_text("c.RayLab.history_days = none")
    assert stored_options().history_days == 0
