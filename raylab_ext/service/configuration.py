"""`c.RayLab`, for the server, scripts and the doctor alike."""

import logging
import math
import os
from collections.abc import Mapping
from typing import Any

from jupyter_core.paths import jupyter_config_path
from traitlets import Bool, Dict, Float, List, TraitError, Unicode, validate
from traitlets.config import Application, Config, Configurable

from ..clusters.registry import implicit_profiles, provider_for
from ..profiles.policy import Policy
from ..records.errors import closest

_FILES = ("jupyter_config", "jupyter_server_config", "jupyter_lab_config", "jupyter_raylab_config")
_AFTER_A_MISTAKE: dict[str, tuple[object, str]] = {
    "offered_profiles": ([], "no profile is offered"),
    "allow_local": (False, "local clusters are refused"),
    "allow_simulation": (False, "simulation is refused"),
    "serve_ray_init": (False, "ray.init() is left to Ray"),
    "warm_workers": (False, "workers start cold"),
    "idle_timeout": (3600, "idle clusters stop after an hour"),
    "history_days": (0, "no new run is saved"),
}
"""The value and its effect for each setting that restricts, whose default would allow the most."""


class Options(Configurable):
    """A setting with a mistake gets a cautious value. Left to traitlets, it would stop Jupyter."""

    default_profile = Unicode(
        "",
        help="The profile that starts when none is named or picked in the panel. If empty: the "
        "cluster in RAY_ADDRESS, else the first that is offered, else auto.",
    ).tag(config=True)
    autostart = Bool(False, help="Start the default profile with the server.").tag(config=True)
    profiles: "Dict[str, Any]" = Dict(
        key_trait=Unicode(),
        help="Named clusters: {name: {'nodes': [...]}}, {name: {'address': 'ray://...'}}, or "
        "{name: {'kind': 'slurm', ...}} with the kind slurm, ssh or kuberay.",
    ).tag(config=True)
    offered_profiles = List(
        Unicode(), help="The only profiles that may be used. If empty, any may."
    ).tag(config=True)
    allow_local = Bool(True, help="Allow a cluster on the server's machine.").tag(config=True)
    allow_simulation = Bool(True, help="Allow simulated GPUs and nodes.").tag(config=True)
    serve_ray_init = Bool(
        True, help="Serve a plain ray.init() in this server's kernels, with the panel and strips."
    ).tag(config=True)
    warm_workers = Bool(
        True, help="Fork new workers from a process that has imported Ray and the heavy libraries."
    ).tag(config=True)
    idle_timeout = Float(
        0,
        min=0,
        help="Stop a cluster that RayLab started after this many seconds with no task, actor, "
        "placement group or job. 0 means never.",
    ).tag(config=True)

    history_days = Float(
        30, min=0, help="Keep runs in the history for this many days. 0 keeps none."
    ).tag(config=True)
    cache_dir = Unicode(
        "",
        help="Where cache=True saves results. If empty: __raylab__ beside the notebook, from where "
        "a relative path starts too.",
    ).tag(config=True)

    mistakes: Mapping[str, str] = {}
    """What is wrong with each setting that was ignored, by its key."""
    _offers_nothing = False

    @validate("idle_timeout", "history_days")
    def _refuse_nan(self, proposal: Any) -> float:
        if math.isnan(proposal.value):
            raise TraitError("It must be a number, not NaN.")
        return float(proposal.value)

    @classmethod
    def section_names(cls) -> list[str]:
        """Read `c.RayLab`. By default traitlets would read `c.Options`, which may be another's."""
        return ["RayLab" if name == "Options" else name for name in super().section_names()]

    def policy(self) -> Policy:
        profiles = dict(self.profiles)
        for name, profile in implicit_profiles(os.environ).items():
            profiles.setdefault(name, profile)
        return Policy(
            profiles=profiles,
            remote_profiles=[name for name in profiles if provider_for(name, profiles).is_remote],
            default_profile=self.default_profile,
            offered=self.offered_profiles or ([] if self._offers_nothing else None),
            allow_local=self.allow_local,
            allow_simulation=self.allow_simulation,
            idle_timeout=self.idle_timeout,
            warm_workers=self.warm_workers,
        )

    def _load_config(self, cfg: Config, section_names: Any = None, traits: Any = None) -> None:
        known, own = self.trait_names(config=True), Options.class_trait_names(config=True)
        given = cfg.get("RayLab", {})
        usable = dict(given)
        for key, value in given.items():
            meant = key if key in known else closest(key, own)
            try:
                if key not in known:
                    guess = f" Did you mean {meant}?" if meant else ""
                    raise TraitError(f"There is no such setting.{guess}")
                if key in own:
                    Configurable._load_config(Options(), Config({"RayLab": {key: value}}))
            except (TraitError, ValueError, TypeError) as error:
                del usable[key]
                mistake = f"c.RayLab.{key} is ignored: {error}"
                if meant in _AFTER_A_MISTAKE and (meant == key or meant not in given):
                    usable[meant], effect = _AFTER_A_MISTAKE[meant]
                    mistake = f"c.RayLab.{key} has a mistake, so {effect}: {error}"
                    self._offers_nothing |= meant == "offered_profiles"
                self.mistakes = {**self.mistakes, key: mistake}
        super()._load_config(Config({**cfg, "RayLab": Config(usable)}), section_names, traits)


def stored_options() -> Options:
    """Read Jupyter's config files, for a process that is not a Jupyter server."""
    loader = Application(log=logging.getLogger("raylab_ext"), raise_config_file_errors=True)
    unreadable = {}
    for name in _FILES:
        try:
            loader.load_config_file(name, path=jupyter_config_path())
        except Exception as error:  # noqa: BLE001 - a config file is a program
            unreadable[name] = (
                f"A {name} file can't be read, so scripts save no history: "
                f"{type(error).__name__}: {error}."
            )
    options = Options(config=loader.config)
    if unreadable:  # The file may have turned the history off.
        options.history_days = 0
    options.mistakes = {**unreadable, **options.mistakes}
    return options
