"""What a server's config offers and allows. It guides users, and confines no code in a kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..records.errors import RayLabError
from .config import name_key

INHERITED_PROFILE = "RAY_ADDRESS"
"""The name under which the cluster in that variable is offered."""


@dataclass(frozen=True)
class Policy:
    profiles: Mapping[str, object] = field(default_factory=dict)
    remote_profiles: Sequence[str] = ()
    """The names of the profiles whose clusters don't run on this machine."""
    default_profile: str = ""
    offered: Sequence[str] | None = None
    """The only profiles that may be used. With None, any may."""
    allow_local: bool = True
    allow_simulation: bool = True
    idle_timeout: float = 0
    warm_workers: bool = True

    @property
    def default(self) -> str:
        if self.default_profile:
            return self.default_profile
        if INHERITED_PROFILE in self.profiles and self._is_offered(INHERITED_PROFILE):
            return INHERITED_PROFILE
        return next(iter(self._choices()), "auto")

    def check(self, name: str, *, is_local: bool, simulated: bool = False) -> None:
        """Raise if the config doesn't allow that profile."""
        if is_local and not self.allow_local:
            what, key = "local clusters", "allow_local"
        elif simulated and not self.allow_simulation:
            what, key = "simulation", "allow_simulation"
        elif not self._is_offered(name):
            what, key = f"the profile {name}", "offered_profiles"
        else:
            return
        choices = ", ".join(self._choices())
        hint = f"Use {choices}." if choices else "Pick a profile in the Ray panel."
        if self.offered is not None and not self.offered:
            hint = "That setting has a mistake, which `raylab doctor` names."
        raise RayLabError(
            "not_allowed", f"This server doesn't offer {what} (c.RayLab.{key}).", hint
        )

    def _is_offered(self, name: str) -> bool:
        return self.offered is None or name_key(name) in map(name_key, self.offered)

    def _choices(self) -> list[str]:
        if self.allow_local:
            return list(self.offered or ())
        return [name for name in self.remote_profiles if self._is_offered(name)]
