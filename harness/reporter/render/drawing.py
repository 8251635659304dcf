"""What all figures share: their style, a line style for each variant, and their files."""

import contextlib
import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

Images = dict[str, bytes]
"""One figure, by file type."""
Styles = dict[str, dict[str, Any]]

# Colour and dashes together, for the colour-blind and for print.
_DASHES = [(), (4, 1.5), (1, 1), (5, 1, 1, 1), (8, 3)]
COLORS = [sns.color_palette("colorblind")[i] for i in (0, 1, 2, 3, 4, 9, 5, 7, 6)]
MAX_VARIANTS, MAX_PANELS = len(COLORS) * len(_DASHES), 60
MAX_BANDS = 12
_LEFT, _BELOW, _ABOVE = 0.8, 0.55, 0.35  # inches around a panel
BAND: dict[str, Any] = {"alpha": 0.12, "linewidth": 0}
_STYLE = {**sns.axes_style("whitegrid"), "text.parse_math": False, "pdf.fonttype": 42, "grid.color": "0.92"}


def line_styles(names: Iterable[str]) -> Styles:
    """Returns a colour and dashes for each name, for as many names as those can tell apart."""
    pairs = zip(range(MAX_VARIANTS), names, itertools.cycle(COLORS), itertools.cycle(_DASHES), strict=False)
    return {name: {"color": color, "dashes": dashes} for _, name, color, dashes in pairs}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # such a label is whole in the tables
        yield


def panels(count: int, size: tuple[float, float] = (4.2, 3.2), columns: int = 0) -> tuple[Figure, Sequence[Axes]]:
    columns = columns or min(count, 4 if count != 4 else 2)
    rows = math.ceil(count / columns)
    figure, (width, height) = Figure((size[0] * columns, size[1] * rows)), size
    # By hand, since a layout engine takes longer than all the drawing. `finish` takes in whatever sticks out.
    inner = (1 - _LEFT / width) / columns, (1 - (_BELOW + _ABOVE) / height) / rows
    corners = (divmod(position, columns) for position in range(count))
    return figure, [
        figure.add_axes(((column + _LEFT / width) / columns, (rows - 1 - row + _BELOW / height) / rows, *inner))
        for row, column in corners
    ]


def short(label: str) -> str:
    return "\n".join(textwrap.wrap(label, 44, max_lines=2, placeholder="..."))


def count_in_thousands(axes: Axes) -> None:
    if axes.dataLim.x1 >= 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def finish(figure: Figure, legend: Styles | None = None, title: str | None = None) -> Images:
    if legend:
        lines, columns = [Line2D([], [], **style) for style in legend.values()], math.ceil(len(legend) / 24)
        place: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "handlelength": 3}
        place |= {"title_fontsize": "small", "alignment": "left"}
        figure.legend(lines, list(map(short, legend)), title=title, frameon=False, ncols=columns, **place)
    FigureCanvasAgg(figure)
    box, images = figure.get_tightbbox().padded(0.1), {}
    for kind, metadata in (("png", None), ("pdf", {"CreationDate": None})):
        figure.savefig(file := io.BytesIO(), format=kind, dpi=130, bbox_inches=box, metadata=metadata)
        images[kind] = file.getvalue()
    return images
