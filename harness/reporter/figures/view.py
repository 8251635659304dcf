"""What an author chose for one figure or table, checked against the results."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypedDict, TypeVar

from harness.registry.errors import InputError, unknown
from harness.reporter.figures.styles import MAX_VARIANTS, variant_styles

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.typing import ColorType

    from harness.reporter.figures.findings import Findings

Value = TypeVar("Value")
WIDTHS = {"column": 3.25, "page": 6.75}
"""In inches, as in ICML's two columns."""
LETTER = 0.052
"""The inches that a small letter takes, on average."""


class Options(TypedDict, total=False):
    variants: Sequence[str] | None
    labels: Mapping[str, str] | None
    colors: Mapping[str, ColorType] | None
    width: Literal["column", "page"] | float | None
    height: float | None
    legend: bool
    axes: Axes | Iterable[Axes] | None


class View:
    def __init__(self, findings: Findings, options: Options, envs: Sequence[str] | None = None) -> None:
        for name in options.keys() - Options.__annotations__:
            raise unknown("option of this call", name, Options.__annotations__)
        manifest = findings.runs.manifest
        self.all_variants = _chosen("variant", options.get("variants"), list(manifest.variants))
        self.variants = self.all_variants[: None if options.get("variants") is not None else MAX_VARIANTS]
        """The variants to tell apart by their styles."""
        self.envs = _chosen("environment", envs, [env.name for env in manifest.envs])
        self.names = findings.names
        self.labels = _by_name("labels", options.get("labels"), self.names)
        self.colors = _by_name("colors", options.get("colors"), self.names)
        self.styles = variant_styles(manifest.variants)
        self.width, self.height = _inches("width", options.get("width")), _inches("height", options.get("height"))
        self.legend, self.axes = options.get("legend", True), options.get("axes")
        if self.axes is not None and (self.width or self.height):
            raise InputError("With axes=, the size is that of your own figure. Leave out width and height.")

    @property
    def has_large_legend(self) -> bool:
        """Whether the variants' names would take over five lines of a column."""
        longest = max(min(len(self.labels.get(variant, variant)), 45) for variant in self.variants)
        return len(self.variants) > 5 * max(1, WIDTHS["column"] // (LETTER * longest + 0.2))

    def among(self, known: Collection[str], lacking: str) -> list[str]:
        """Returns the variants that are among these, and warns of the others."""
        found = [variant for variant in self.variants if variant in known]
        if found and (others := [variant for variant in self.variants if variant not in known]):
            warnings.warn(f"Left out of the figure, for want of {lacking}: {'; '.join(others)}.", stacklevel=4)
        return found

    def color(self, variant: str) -> ColorType:
        return self.colors.get(variant, self.styles[variant].color)


def _chosen(kind: str, asked: Iterable[str] | None, known: list[str]) -> list[str]:
    if asked is None:
        return known
    if isinstance(asked, Mapping):
        raise InputError(f"Give the {kind}s as a list of names. A dict of the text to show for each goes in labels=.")
    names = [asked] if isinstance(asked, str) else list(asked)
    for name, count in Counter(names).items():
        if name not in known:
            raise unknown(kind, str(name), known)
        if count > 1:
            raise InputError(f"The {kind} {name!r} is given twice.")
    if not names:
        raise InputError(f"Give at least one {kind}, or None for all.")
    return names


def _by_name(option: str, given: Mapping[str, Value] | None, names: list[str]) -> dict[str, Value]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{option} takes a dict by name, such as {{{names[0]!r}: ...}}.")
    for name in given or ():
        if name not in names and str(name).partition("=")[0] not in names:  # the latter is a line of a grid
            raise unknown(f"name in {option}:", str(name), names)
    return dict(given or {})


def _inches(option: str, size: str | float | None) -> float | None:
    if size is None or (option == "width" and size in WIDTHS):
        return WIDTHS.get(str(size))
    if isinstance(size, str) or not 1 <= size <= 60:
        names = ', "column" or "page"' * (option == "width")
        raise InputError(f"{option} is a number of inches from 1 to 60{names}, not {size!r}.")
    return float(size)
