"""A report's tables as a notebook and a prompt show them."""

from collections.abc import Iterable
from html import escape

import pandas as pd

from harness.reporter.render.tables import Table


def text(tables: Iterable[Table], notes: Iterable[str]) -> str:
    frames = ((table.title, pd.DataFrame([*table.rows, *table.footer], columns=table.header)) for table in tables)
    return "\n\n".join([*(f"{title}\n{frame.to_string(index=False)}" for title, frame in frames), *notes])


def html(tables: Iterable[Table], notes: Iterable[str]) -> str:
    parts = [
        f"<h4>{_text(table.title)}</h4><table><thead>{_row(table.header, 'th')}</thead>"
        f"<tbody>{''.join(_row(row, 'td') for row in (*table.rows, *table.footer))}</tbody></table>"
        for table in tables
    ]
    items = "".join(f"<li>{_text(note)}</li>" for note in notes)
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}<ul>{items}</ul></div>'


def _row(cells: list[str], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"


def _text(text: str) -> str:
    # MathJax does not pair dollar signs that are in elements of their own.
    return escape(text).replace("$", "<span>$</span>")
