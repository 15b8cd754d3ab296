"""Describe RayLab's public interface as JSON, and find what a later release lost of it.

To record a release, run `python -m tests.project.interface > tests/released/VERSION.json`.
"""

import inspect
import json
import re
from pathlib import Path

import yaml
from pydantic import BaseModel

import raylab_ext
from raylab_ext.clusters.existing_profile import ExistingConfig
from raylab_ext.clusters.kuberay.profile import KubeRayConfig
from raylab_ext.clusters.slurm.provider import SlurmConfig
from raylab_ext.clusters.ssh import SshConfig
from raylab_ext.kernel.magics import RayMagics
from raylab_ext.profiles.config import Overrides, ProfileConfig
from raylab_ext.records import wire
from raylab_ext.records.errors import RayLabError
from raylab_ext.server import run_api
from raylab_ext.server.base import _STATUS
from raylab_ext.server.routes import ROUTES
from raylab_ext.service.configuration import Options

ROOT = Path(__file__).parents[2]
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_PROSE = ("title", "description")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


def routes():
    """Each method and pattern that the server answers."""
    for pattern, handler in ROUTES:
        for method in METHODS:
            if getattr(handler, method.lower()).__name__ != "_unimplemented_method":
                yield method, pattern


def describe():
    models = [m for m in vars(wire).values() if inspect.isclass(m) and issubclass(m, BaseModel)]
    records = [m for m in models if issubclass(m, wire.Record) and m is not wire.Record]
    requests = [m for m in models if issubclass(m, wire.Request) and m is not wire.Request]
    inputs = [
        *requests,
        run_api.TasksQuery,
        run_api.LogQuery,
        ProfileConfig,
        ExistingConfig,
        SlurmConfig,
        SshConfig,
        KubeRayConfig,
        Overrides,
    ]
    functions = {name: getattr(raylab_ext, name) for name in raylab_ext.__all__}
    functions["RayLabError"] = RayLabError.__init__
    settings = json.loads((ROOT / "src/schema/settings.json").read_text())
    events = (ROOT / "raylab_ext/server/schemas").glob("*.yaml")
    return {
        "functions": {name: parameters(function) for name, function in functions.items()},
        "names": {
            "magics": [f"{kind} {name}" for kind, of in RayMagics.magics.items() for name in of],
            "routes": [f"{method} {pattern}" for method, pattern in routes()],
            "statuses": [f"{code} {status}" for code, status in _STATUS.items()],
            "commands": re.findall(r"'(raylab:[\w-]+)'", (ROOT / "src/tokens.ts").read_text()),
            "config": [
                f"{name}: {type(trait).__name__} = {getattr(Options(), name)!r}"
                for name, trait in Options.class_traits(config=True).items()
            ],
        },
        "inputs": {
            **{model.__name__: _schema(model, "validation") for model in inputs},
            "JupyterLab settings": _without_prose(settings, {}),
        },
        "outputs": {
            **{model.__name__: _schema(model, "serialization", inline=False) for model in records},
            **{
                schema["$id"]: _without_prose(schema, {})
                for schema in map(yaml.safe_load, map(Path.read_text, sorted(events)))
            },
        },
    }


def parameters(function):
    return [
        {
            "name": p.name,
            "kind": p.kind.name,
            "default": None if p.default is p.empty else repr(p.default),
        }
        for p in inspect.signature(function).parameters.values()
    ]


def losses(released, current):
    """A line for each thing that a program written for `released` could miss in `current`."""
    for kind, names in released["names"].items():
        yield from (f"{kind}: {name}" for name in names if name not in current["names"][kind])
    checks = {"functions": _call_losses, "inputs": _input_losses, "outputs": _output_losses}
    for part, check in checks.items():
        for name, old in released[part].items():
            if name in current[part]:
                yield from check(name, old, current[part][name])
            else:
                yield f"{name} is gone"


def _call_losses(where, old, new):
    by_name = {parameter["name"]: parameter for parameter in new}
    for position, parameter in enumerate(old):
        has_moved = "POSITIONAL" in parameter["kind"] and new[position:][:1] != [parameter]
        if has_moved or by_name.get(parameter["name"]) != parameter:
            yield f"{where}({parameter['name']}) has changed"
    for parameter in new:
        if parameter not in old and not (parameter["default"] or "VAR" in parameter["kind"]):
            yield f"{where}({parameter['name']}) is required"


def _input_losses(where, old, new):
    """An input must go on accepting every value that it accepted."""
    if "anyOf" in old or "anyOf" in new:
        for option in old.get("anyOf", [old]):
            if all(any(_input_losses(where, option, other)) for other in new.get("anyOf", [new])):
                yield f"{where} no longer takes {option}"
    else:
        for key in ("type", "pattern"):
            if key in new and new[key] != old.get(key):
                yield f"{where} has another {key}"
    if "default" in old and new.get("default") != old["default"]:
        yield f"{where} has another default"
    if "enum" in new and not set(old.get("enum", [None])) <= set(new["enum"]):
        yield f"{where} takes fewer values"
    for keys, sign in ((_LOWER_BOUNDS, 1), (_UPPER_BOUNDS, -1)):
        for key in new.keys() & keys:
            if key not in old or sign * new[key] > sign * old[key]:
                yield f"{where} has a tighter {key}"
    for name in set(new.get("required", ())) - set(old.get("required", ())):
        yield f"{where}.{name} is required"
    yield from _member_losses(where, old, new, _input_losses)


def _output_losses(where, old, new):
    """An output keeps its fields, their types and its known values. It may gain more."""
    if _types(old) != _types(new):
        yield f"{where} has another type"
    if not set(old.get("enum", ())) <= set(new.get("enum", old.get("enum", ()))):
        yield f"{where} has lost a value"
    for old_option, new_option in zip(old.get("anyOf", ()), new.get("anyOf", ()), strict=False):
        yield from _output_losses(where, old_option, new_option)
    yield from _member_losses(where, old, new, _output_losses)


def _member_losses(where, old, new, check):
    for name, field in old.get("properties", {}).items():
        if name in new.get("properties", {}):
            yield from check(f"{where}.{name}", field, new["properties"][name])
        else:
            yield f"{where}.{name} is gone"
    for key in ("items", "additionalProperties", "propertyNames"):
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            yield from check(f"{where}[]", old[key], new[key])


def _types(schema):
    return [option.get("type") or option.get("$ref") for option in schema.get("anyOf", [schema])]


def _schema(model, mode, *, inline=True):
    schema = model.model_json_schema(mode=mode)
    definitions = schema.pop("$defs", {})
    schema = definitions.get(model.__name__, schema)  # This is where a recursive record's is.
    return _without_prose(schema, definitions if inline else {})


def _without_prose(schema, definitions):
    if isinstance(schema, list):
        return [_without_prose(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if definition := definitions.get(schema.get("$ref", "").rpartition("/")[2]):
        return _without_prose(definition, definitions)
    return {
        key: _without_prose(value, definitions)
        for key, value in schema.items()
        if not (key in _PROSE and isinstance(value, str))
    }


if __name__ == "__main__":
    print(json.dumps(describe(), indent=2, sort_keys=True))
