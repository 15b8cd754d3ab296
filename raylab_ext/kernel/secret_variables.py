"""Choose the variables that must stay out of Ray's records. A setup hook carries them."""

from collections.abc import Mapping

from .. import masking

_OF_INSTALLERS = ("PIP_", "UV_", "CONDA_")


def secret_variables(variables: Mapping[str, str], packages: object) -> dict[str, str]:
    """`packages` is whatever the `runtime_env` installs.

    Ray installs packages and expands `${NAME}` before any hook runs, so what those need is left.
    """
    masking.learn(variables.items())
    text = f"{packages} {list(variables.values())}"
    return {
        name: value
        for name, value in variables.items()
        if masking.has_secret(name, value)
        and not (packages and name.startswith(_OF_INSTALLERS))
        and not ("${" in value or f"${{{name}}}" in text)
    }
