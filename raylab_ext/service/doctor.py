"""Checks of the installation, the config and the configured clusters."""

import asyncio
import json
import os
import platform
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from jupyter_core.paths import jupyter_config_path, jupyter_path
from packaging.requirements import Requirement

from ..clusters.provider import ClusterRequest
from ..clusters.provisioned.commands import run
from ..clusters.registry import provider_for
from ..hardware.checks import check_machine, finding
from ..hardware.detect import detect
from ..profiles.config import RESERVED_NAMES, name_key
from ..profiles.plan import Settings
from ..profiles.policy import Policy
from ..records.errors import RayLabError
from ..records.wire import Finding
from .configuration import Options
from .manager import own_interpreter

_REINSTALL = "Install raylab-ext again, in the Jupyter server's environment."
_IMPORT_TIMEOUT = 120
_SHOWN = ("ray", "jupyterlab", "jupyter_server")


async def run_checks(options: Options, *, with_clusters: bool = True) -> list[Finding]:
    def local() -> list[Finding]:
        machine = check_machine(detect(os.environ)) if options.allow_local else ()
        return [_extension(), _versions(), *check_config(options), *machine]

    policy = options.policy()
    names = list(policy.profiles) if with_clusters else []
    findings, internals, clusters = await asyncio.gather(
        asyncio.to_thread(local),
        _ray_internals(),
        asyncio.gather(*(_diagnose(name, policy) for name in names)),
    )
    return [*findings, *internals, *filter(None, clusters)]


def check_config(options: Options) -> list[Finding]:
    fix = "Correct it in Jupyter's config, and restart the server."
    mistakes = [*options.mistakes.values(), *_profile_mistakes(options.policy())]
    return [finding("Config", "error", mistake, fix) for mistake in mistakes] or [
        finding("Config", "ok", f"The default profile is {options.policy().default}.")
    ]


def _profile_mistakes(policy: Policy) -> Iterator[str]:
    """This ignores the machine, since one config may serve servers with and without GPUs."""
    named = [(f"profiles[{name!r}]", name) for name in policy.profiles]
    others = [("offered_profiles", name) for name in policy.offered or ()]
    others += [("default_profile", policy.default)]
    for key, name in [*named, *(pair for pair in others if pair[1] not in policy.profiles)]:
        try:
            if key.startswith("profiles") and name_key(name) in RESERVED_NAMES:
                raise RayLabError("bad_profile", "That name is reserved.")
            provider_for(name, policy.profiles).validate(name, policy)
        except RayLabError as error:
            yield f"c.RayLab.{key}: {error.message}"
    try:
        is_remote = provider_for(policy.default, policy.profiles).is_remote
        policy.check(policy.default, is_local=not is_remote)
    except RayLabError as error:
        yield f"c.RayLab.default_profile: {error.message}"


def _extension() -> Finding:
    from jupyter_server.extension.config import ExtensionConfigManager
    from jupyterlab_server.config import get_static_page_config

    try:
        enabled = ExtensionConfigManager(read_config_path=jupyter_config_path())
        is_enabled = enabled.get_jpserver_extensions().get("raylab_ext")
    except ValueError:
        message = "Jupyter's list of extensions is not valid JSON."
        return finding("Extension", "error", message, "Correct jupyter_server_config.json.")
    if not is_enabled:
        fix = "Run: jupyter server extension enable raylab_ext"
        return finding("Extension", "error", "The server extension is not enabled.", fix)
    if not any(Path(path, "raylab-ext").is_dir() for path in jupyter_path("labextensions")):
        return finding("Extension", "error", "The JupyterLab extension is missing.", _REINSTALL)
    if get_static_page_config().get("disabledExtensions", {}).get("raylab-ext"):
        fix = "Run: jupyter labextension enable raylab-ext"
        return finding("Extension", "error", "The JupyterLab extension is disabled.", fix)
    return finding("Extension", "ok", "The server and JupyterLab extensions are enabled.")


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _versions() -> Finding:
    needs = [Requirement(text) for text in metadata.requires("raylab-ext") or ()]
    for need in (need for need in needs if not need.marker):
        version = _version(need.name)
        if not (version and need.specifier.contains(version, prereleases=True)):
            message = f"RayLab needs {need}, and this has {version or 'none'}."
            return finding("Versions", "error", message, f"Run: pip install '{need}'")
    versions = [f"{name} {_version(name)}" for name in ("raylab-ext", *_SHOWN)]
    return finding("Versions", "ok", f"Python {platform.python_version()}, {', '.join(versions)}.")


async def _ray_internals() -> list[Finding]:
    """Another process looks for Ray's private names, since this one must not import Ray."""
    command = [sys.executable, "-P", "-m", "raylab_ext.ray_internals.check"]
    try:
        output = await run(
            command, environ=os.environ, timeout=_IMPORT_TIMEOUT, name="Importing Ray"
        )
    except RayLabError as error:
        return [finding("Ray", "error", error.message, "Install Ray again.")]
    fix = "Upgrade raylab-ext, or install the version of Ray that it was tested with."
    problems = json.loads(output.splitlines()[-1])
    return [finding("Ray", "warning", problem, fix) for problem in problems] or [
        finding("Ray", "ok", "It has every private name that RayLab's features use.")
    ]


async def _diagnose(name: str, policy: Policy) -> Finding | None:
    kind = provider_for(name, policy.profiles)
    try:
        kind.validate(name, policy)
    except RayLabError:
        return None  # The check of the config names the mistake.
    request = ClusterRequest(Settings(profile=name), policy, await own_interpreter())
    return await kind(request).diagnose()
