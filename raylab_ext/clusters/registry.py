"""The kinds of cluster, and which of them a profile names."""

from collections.abc import Mapping

from ..model.policy import INHERITED_PROFILE
from ..model.profiles import find_configured
from .existing import ExistingProvider
from .existing_profile import inherited_profile
from .local.provider import LocalProvider
from .provider import Provider

PROVIDERS: list[type[Provider]] = [ExistingProvider, LocalProvider]
"""The first that accepts a profile gets it. The local provider accepts any, so it comes last."""


def provider_for(profile: object, configured: Mapping[str, object]) -> type[Provider]:
    """The provider of a profile that is given by its name or as a dict."""
    if isinstance(profile, str):
        name = find_configured(profile, configured)
        profile = configured[name] if name else None
    return next(provider for provider in PROVIDERS if provider.accepts(profile))


def implicit_profiles(environ: Mapping[str, str]) -> dict[str, object]:
    """The profiles that the server's environment implies without any config."""
    inherited = inherited_profile(environ)
    return {INHERITED_PROFILE: inherited} if inherited else {}
