"""Hide private names of Ray's from RayLab, as a later release might. Ray itself still sees them.

A copy of this file is a process's `sitecustomize`. `HIDDEN_NAMES` lists them as `module:name`.
"""

import importlib.util
import os
import runpy
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

_PACKAGE = Path(importlib.util.find_spec("raylab_ext").origin).parent


def _refuse_raylab(name):
    if sys._getframe(2).f_code.co_filename.startswith(str(_PACKAGE)):
        raise AttributeError(name)


class _HiddenMethod:
    def __init__(self, name, method):
        self._name, self._method = name, method

    def __get__(self, instance, owner):
        _refuse_raylab(self._name)
        return self._method.__get__(instance, owner)


def _hide(module_name, dotted_name):
    module = sys.modules[module_name]
    class_name, _, name = dotted_name.rpartition(".")
    if class_name:
        owner = getattr(module, class_name)
        setattr(owner, name, _HiddenMethod(name, vars(owner)[name]))
        return

    def get(module):
        _refuse_raylab(name)
        return vars(module)[name]

    hidden = property(get, lambda module, value: vars(module).update({name: value}))
    members = {name: hidden, "__reduce__": lambda _: (importlib.import_module, (module_name,))}
    module.__class__ = type(ModuleType.__name__, (type(module),), members)


_patches = runpy.run_path(str(_PACKAGE / "ray_internals" / "patches.py"))["Patches"]()
for _name in os.environ.get("HIDDEN_NAMES", "").split():
    _patches.after_import(_name.partition(":")[0], partial(_hide, *_name.split(":")))
