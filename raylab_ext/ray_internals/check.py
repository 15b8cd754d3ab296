"""Print each feature that this Python's Ray lacks a name for, as a JSON list of sentences.

`raylab doctor` runs this as a program, since the Jupyter server must not import Ray.
"""

import importlib
import json
from pathlib import Path

from .features import FEATURES, Feature


def all_features() -> list[Feature]:
    """Importing a library's modules declares its features."""
    package = Path(__file__).parent
    for file in sorted(package.glob("libraries/**/[!_]*.py")):
        parts = file.relative_to(package).with_suffix("").parts
        importlib.import_module("." + ".".join(parts), __package__)
    return FEATURES


if __name__ == "__main__":
    print("\n" + json.dumps([feature.problem for feature in all_features() if feature.problem]))
