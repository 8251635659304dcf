"""All that the API reference lists is documented, in whole sentences."""

import inspect
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.registry.config import Validated, concrete_subclasses
from harness.registry.hyperparameters import attribute_docstring

reference = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "docs/site/reference.py")))
FRAGMENT = re.compile(r"(Of|And|Or|Without|With|By|For|In|From|Likewise)\b[^,:]*$")


def is_sentence(docstring):
    """It goes by form alone: a capital, three words, a full stop, and no opening that needs the name before it."""
    paragraph = " ".join(docstring.partition("\n\n")[0].split())
    first = re.split(r"(?<=[a-z`)])\. ", paragraph)[0]
    is_whole = bool(re.fullmatch(r"[^a-z].*[.:][\"')`]?", paragraph)) and len(paragraph.split()) >= 3
    return is_whole and not FRAGMENT.match(first)


@pytest.mark.parametrize(
    ("docstring", "expected"),
    [
        ("Returns the loss of one batch.\n\nL = x", True),
        ("With None, the term is left out.", True),
        ("`gamma` discounts later rewards.", True),
        ("", False),
        ("Welch's.", False),
        ("Of the replay buffer.", False),
        ("Of the replay buffer. It is large, by default.", False),
        ("the step size of Adam.", False),
        ("The step size of Adam", False),
    ],
)
def test_what_counts_as_a_sentence(docstring, expected):
    assert is_sentence(docstring) == expected


def assert_sentences(docstrings):
    assert docstrings
    if faults := [f"{name}: {text[:70]!r}" for name, text in docstrings.items() if not is_sentence(text)]:
        pytest.fail("These need a docstring of whole sentences:\n" + "\n".join(faults), pytrace=False)


def public_classes():
    return [thing for *_, thing in reference.public_names() if inspect.isclass(thing)]


@pytest.mark.parametrize("module", reference.MODULES)
def test_every_public_module_lists_its_names(module):
    assert [name for owner, name, _ in reference.public_names() if owner == module]


def test_every_public_name_has_a_docstring():
    assert_sentences({name: reference.docstring(name, thing) for _, name, thing in reference.public_names()})


def test_every_public_method_has_a_docstring():
    docstrings = {
        f"{kind.__name__}.{name}": reference.method_docstring(kind, name)
        for kind in public_classes()
        for name in reference.methods(kind)
    }
    assert_sentences(docstrings)


def test_every_hyperparameter_has_its_meaning():
    kinds = public_classes()  # first, since that imports the built-in configs, any of which `--set` can name
    kinds += [
        kind
        for kind in concrete_subclasses()
        if kind.__module__.startswith("harness.") and kind.__module__ in sys.modules
    ]
    docstrings = {
        f"{kind.__name__}.{name}": attribute_docstring(kind, name)
        for kind in kinds
        if issubclass(kind, Validated)
        for name in kind.model_fields
    }
    assert_sentences(docstrings)


def test_the_reference_has_each_public_name_and_the_defaults():
    pages = {module: reference.page(module) for module in reference.MODULES}
    for module, name, _ in reference.public_names():
        assert re.search(rf"{{py:\w+}} {name}\b", pages[module])
    assert "| `max_episode_steps` | `100000` | The most steps in an episode" in pages["harness"]
