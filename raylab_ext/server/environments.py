"""Kernel specs as places to run a cluster."""

import asyncio
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from importlib.metadata import distribution
from string import Template
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.utils import ensure_async

from ..link import VERSION
from ..link.messages import Interpreter
from ..records.errors import RayLabError
from ..records.versions import release_mismatch
from ..records.wire import Environment
from ..service.manager import own_interpreter

_PROBE = """
import importlib.util, json, os, sys
try:
    from raylab_ext.link import VERSION
except ImportError:
    VERSION = None
version = VERSION if importlib.util.find_spec("ray") else None
print("\\n" + json.dumps([sys.executable, dict(os.environ), version]))
"""
_PROBE_TIMEOUT = 20
# Jupyter runs these names with its own interpreter.
_OWN_PYTHON = ("python", "python3", f"python3.{sys.version_info.minor}")


class Environments:
    def __init__(self, specs: KernelSpecManager, default_name: Callable[[], str]) -> None:
        self._specs = specs
        self._default_name = default_name

    async def describe_all(self) -> list[Environment]:
        """The Python kernels, the default first."""
        specs = await self._python_specs()
        probes = await asyncio.gather(*(_probe(name, spec) for name, spec in specs.items()))
        return [environment for environment, _ in probes]

    async def interpreter(self, name: str | None = None) -> Interpreter:
        specs = await self._python_specs()
        if name is None and not specs:
            return await own_interpreter()
        name = next(iter(specs)) if name is None else name
        if name not in specs:
            message = f"There is no Python kernel named {name!r}."
            raise RayLabError("unknown_environment", message, f"Use one of: {', '.join(specs)}.")
        environment, interpreter = await _probe(name, specs[name])
        if not interpreter:
            hint = f"Run: {environment.install}" if environment.install else "Pick another."
            message = f"Ray can't run in {environment.display_name}. {environment.reason}"
            raise RayLabError("environment_unavailable", message, hint)
        return interpreter

    async def _python_specs(self) -> dict[str, dict[str, Any]]:
        found = await ensure_async(self._specs.get_all_specs())
        names = sorted(found, key=lambda name: (name != self._default_name(), name))
        specs = {name: _as_launched(found[name]) for name in names}
        return {name: spec for name, spec in specs.items() if spec["language"].lower() == "python"}


def _as_launched(found: dict[str, Any]) -> dict[str, Any]:
    """The spec, with the placeholders in its command filled in as Jupyter fills them."""
    values = {"{prefix}": sys.prefix, "{resource_dir}": found["resource_dir"]}
    argv = [
        re.sub(r"\{\w+\}", lambda match: values.get(match[0], match[0]), argument)
        for argument in found["spec"]["argv"]
    ]
    return {**found["spec"], "argv": argv}


async def _probe(name: str, spec: dict[str, Any]) -> tuple[Environment, Interpreter | None]:
    """Run the spec's Python as Jupyter would, through any wrapper that activates it."""

    def environment(
        reason: str | None = None, install: str | None = None, *, starts: bool = True
    ) -> Environment:
        return Environment(
            name=name,
            display_name=spec["display_name"],
            available=reason is None,
            reason=reason,
            install=install,
            starts=starts,
        )

    argv = spec["argv"]
    variables = {k: Template(v).safe_substitute(os.environ) for k, v in spec.get("env", {}).items()}
    if "-m" not in argv[1:]:
        if argv and not shutil.which(argv[0], path=variables.get("PATH")):
            return environment(f"Its program {argv[0]} was not found.", starts=False), None
        reason = "Its command is not of the form python -m. Run %ray_init in its kernel instead."
        return environment(reason), None
    command = argv[: len(argv) - 1 - argv[::-1].index("-m")]
    if command[0] in _OWN_PYTHON:
        command = [sys.executable, *command[1:]]
    try:
        python, environ, version = await _run([*command, "-c", _PROBE], {**os.environ, **variables})
    except (OSError, ValueError, TimeoutError) as error:
        reason = f"Its Python did not run: {str(error) or 'it timed out'}."
        return environment(reason, starts=isinstance(error, TimeoutError)), None
    install = shlex.join([python, "-m", "pip", "install", _requirement()])
    if version is None:
        return environment("This release of RayLab is not installed there.", install), None
    if version != VERSION:
        mismatch = release_mismatch(kernel=version, server=VERSION)
        reason = f"{mismatch.message} {mismatch.hint}"
        return environment(reason, install if version < VERSION else None), None
    return environment(), Interpreter(python=python, environ=environ, kernel_name=name)


async def _run(command: list[str], environ: dict[str, str]) -> Any:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, env=environ, cwd="/", stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe
    )
    try:
        async with asyncio.timeout(_PROBE_TIMEOUT):
            out, err = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode or not out.strip():
        raise ValueError(err.decode(errors="replace").strip()[-300:] or "it printed nothing")
    return json.loads(out.strip().splitlines()[-1])


def _requirement() -> str:
    """RayLab from wherever the server's copy came from, so that both are the same release."""
    installed = distribution("raylab-ext")
    source = json.loads(installed.read_text("direct_url.json") or "{}")
    if not source:
        return f"raylab-ext=={installed.version}"
    vcs = source.get("vcs_info")
    url = f"{vcs['vcs']}+{source['url']}@{vcs['commit_id']}" if vcs else source["url"]
    return f"raylab-ext @ {url}"
