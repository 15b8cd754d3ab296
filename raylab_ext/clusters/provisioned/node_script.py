"""The shell script that makes a machine a node, and what its failures mean."""

import shlex
from collections.abc import Sequence
from importlib import resources

from ... import workers
from ...records.errors import RayLabError
from ...records.versions import Versions

_END = "RAYLAB_PYTHON_SOURCE"


def python_script(program: str, call: str, pythons: Sequence[str], setup: Sequence[str]) -> str:
    """A bash script that runs one of `workers/node`'s programs in the first Python that exists.

    The source and the call are on standard input, so no command line shows them.
    """
    source = resources.files(workers).joinpath("node", program).read_text()
    missing = shlex.quote(f"It has no Python at {' or '.join(pythons)}.")
    steps = "".join(f"  eval {shlex.quote(line)} || return\n" for line in setup)
    return f"""
set_up() {{
{steps}  :
}}
set_up </dev/null >&2 || {{ echo "The profile's setup failed." >&2; exit 1; }}
for python in {shlex.join(pythons)} ""; do
  command -v "$python" >/dev/null && break
done
[ -n "$python" ] || {{ echo {missing} >&2; exit 1; }}
"$python" - <<'{_END}'
{source}
{call}
{_END}
"""


def hint_for(cause: str) -> str:
    if "can't reach the head" in cause:
        return (
            "Nodes and this machine must reach each other on any port. Run Jupyter on a login "
            "node, or open the firewall between them. If the address is wrong, set head_address."
        )
    if "no Python" in cause or "SyntaxError" in cause:
        return "Set the profile's python to an environment there that has Ray."
    return ""


def check_node_versions(name: str, found: dict[str, str], needed: Versions) -> None:
    """`found` is what the node says of its Python and Ray."""
    if (found["ray"], found["python"]) == needed:
        return
    has = f"Ray {found['ray']}" if found["ray"] else "no Ray"
    hint = f"Set the profile's python to an environment with Python {needed.python} and that Ray."
    if found["python"] == needed.python:
        install = [found["executable"], "-m", "pip", "install", f"ray[default]=={needed.ray}"]
        hint = f"On {name}, run: {shlex.join(install)}"
    raise RayLabError(
        "version_mismatch",
        f"{found['executable']} on {name} has {has} on Python {found['python']}, and the notebook "
        f"has Ray {needed.ray} on Python {needed.python}. Ray needs them equal.",
        hint,
    )
