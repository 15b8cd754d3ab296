"""Read the configured profiles where no Jupyter server has done so."""

import logging
from typing import Any

from ..model.profiles import RESERVED_NAMES, name_key, parse_shape

_FILES = ("jupyter_config", "jupyter_server_config", "jupyter_lab_config", "jupyter_raylab_config")


def stored_profiles(wanted: object) -> dict[str, Any]:
    """`c.RayLab.profiles`. Config files are programs, so they are run only if `wanted` needs it."""
    if not isinstance(wanted, str) or name_key(wanted) in RESERVED_NAMES or parse_shape(wanted):
        return {}
    from jupyter_core.paths import jupyter_config_path
    from traitlets import Dict
    from traitlets.config import Application, Configurable

    class RayLab(Configurable):
        profiles = Dict(config=True)

    loader = Application(log=logging.getLogger("raylab_ext"))
    for name in _FILES:
        loader.load_config_file(name, path=jupyter_config_path())
    return dict(RayLab(config=loader.config).profiles)
