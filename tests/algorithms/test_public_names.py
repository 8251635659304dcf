"""Whatever a built-in algorithm uses, a user's can."""

import ast
import importlib
from pathlib import Path

import pytest

import harness.algorithms

PUBLIC = "harness", "harness.nn", "harness.losses", "harness.buffers"


def private_uses(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                yield from (one.name for one in names if one.name.startswith("harness"))
            case ast.ImportFrom(module, names) if module in PUBLIC:
                yield from {one.name for one in names} - set(importlib.import_module(module).__all__)
            case ast.ImportFrom(module, _, level) if level or module.startswith("harness."):
                yield from [] if not level and module.startswith("harness.algorithms.") else [module]
            case ast.Attribute(owner, name) if name.startswith("_") and not name.endswith("__"):
                yield from [] if ast.unparse(owner) == "self" or name == "_replace" else [name]


@pytest.mark.parametrize("path", sorted(Path(harness.algorithms.__file__).parent.glob("*.py")), ids=lambda p: p.stem)
def test_an_algorithm_uses_only_public_names(path):
    assert list(private_uses(path.read_text())) == []


def test_the_check_finds_each_kind_of_private_use():
    source = "import harness.envs\nfrom harness import api\nfrom harness.nn.layers import Residual\nrun._context"
    assert list(private_uses(source)) == ["harness.envs", "api", "harness.nn.layers", "_context"]


def test_a_star_import_leaves_torchs_nn_alone():
    exec("from torch import nn\nfrom harness import *", names := {})
    assert (names["nn"].__name__, harness.nn.__name__) == ("torch.nn", "harness.nn")
