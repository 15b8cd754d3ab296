import pytest

from raylab_ext.fresh_code.preloading import imported_libraries, variables_set_in_functions


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import torch.nn as nn, os", {"torch"}),
        ("def f():\n    import os, numpy as np", {"numpy"}),
        ("from ray import data, tune", {"ray.data", "ray.tune"}),
        ("from ray.train.torch import TorchTrainer", {"ray.train"}),
        ("import lightning as L", {"torch", "torch._dynamo", "scipy.signal"}),
        ("%time x = 1; import pandas", {"pandas"}),
        ("import torch_helpers\nfrom mine import torch\nprint('pandas')", set()),
    ],
)
def test_the_libraries_that_a_cell_imports(source, expected):
    assert imported_libraries(source) == expected


def test_only_variables_that_functions_set_are_found():
    source = """
os.environ["TOP"] = "1"
class Model:
    def load(
        self,
    ):
        os.environ['ITEM'] = "1"

        os.environ.setdefault("DEFAULT", "1")
        os.environ.update({"KEY": "1"}, NAMED="2")
        if os.environ["READ"] == "1":
            os.putenv("PUT", "1")
if True:
    os.environ["INDENTED"] = "1"
"""
    assert variables_set_in_functions(source) == {"ITEM", "DEFAULT", "KEY", "NAMED", "PUT"}
