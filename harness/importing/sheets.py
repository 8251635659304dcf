"""Finding our columns in a table as people save it."""

import csv
import io
import itertools
import math
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.registry.errors import InputError

MAX_FILE_BYTES = 500_000_000
_DELIMITERS = ",;\t|"
# By decimal mark: a number, whose thousands may be set apart by the other mark.
_NUMBER = {
    mark: re.compile(rf"[+-]?(([1-9]\d{{0,2}}([{other}' ]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?")
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class Sheet:
    path: Path
    delimiter: str
    lines: list[int]
    """Where each row is in the file, from 1."""
    columns: dict[str, list[str]]
    others: dict[str, list[str]]
    """The columns that were not asked for."""

    def fault(self, row: int, text: str) -> InputError:
        return InputError(f"{self.path}, row {self.lines[row]}: {text}")

    def labels(self, column: str) -> list[str]:
        """Returns a column's text, without the apostrophe that keeps a spreadsheet from running a cell."""
        for row, cell in enumerate(cells := self.columns[column]):
            if not cell or re.search(r"[\x00-\x1f\x7f-\x9f]", cell):
                raise self.fault(row, f"the {column} {f'{cell!r} has control characters' if cell else 'is empty'}.")
        return [re.sub("^'(?=[=+@-])", "", cell) for cell in cells]

    def numbers(self, *columns: str, optional: Collection[str] = ()) -> list[list[float]]:
        """Reads the columns with one decimal mark, so that one clear number settles how to read 1,234."""
        cells = [(column, row, text) for column in columns for row, text in enumerate(self.columns[column])]
        cells = [cell for cell in cells if cell[2] or cell[0] not in optional]
        readings = {mark: [_number(text, mark) for *_, text in cells] for mark in ".,"}
        usual = "," if self.delimiter == ";" else "."
        mark = min(".,", key=lambda mark: (readings[mark].count(None), mark != usual))
        found = {column: [math.nan] * len(self.lines) for column in columns}
        other = readings[".,".replace(mark, "")]
        both_fit = None not in other
        for (column, row, text), value, rival in zip(cells, readings[mark], other, strict=True):
            if value is None:
                cause = "has another decimal mark than the rest" if rival is not None else "is not a finite number"
                raise self.fault(row, f"the {column} {text!r} {cause}." if text else f"the {column} is empty.")
            # A lone mark of the kind that goes with the delimiter is a decimal one.
            if both_fit and value != rival and mark not in text:
                raise self.fault(row, f"{text!r} could be {value:g} or {rival:g}. Save it with no thousands marks.")
            found[column][row] = value
        return list(found.values())

    def whole(self, column: str, values: Sequence[float]) -> list[int]:
        for row, value in enumerate(values):
            if not (value.is_integer() and 0 <= value < 2**53):
                raise self.fault(
                    row, f"the {column} {self.columns[column][row]!r} is not a whole number from 0 to 9e15."
                )
        return list(map(int, values))


def _number(text: str, mark: str) -> float | None:
    text = text.replace("\N{MINUS SIGN}", "-").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    if not _NUMBER[mark].fullmatch(text):
        return None
    value = float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(mark, "."))
    return value if math.isfinite(value) else None


def read_text(path: Path) -> str:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(f"{path} has {size / 1e6:,.0f} MB, and the limit is {MAX_FILE_BYTES / 1e6:,.0f} MB.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text in UTF-8. Save it as CSV UTF-8.") from None


def read_sheet(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), *, may_be_empty: bool = False
) -> Sheet:
    text = read_text(path)
    delimiter, header_line, header = _find_header(path, text, required)
    wanted = {name: header.index(name) for name in (*required, *optional) if name in header}
    if twice := [name for name in wanted if header.count(name) > 1]:
        raise InputError(f"{path}, row {header_line}: there are two columns named {twice[0]}.")
    others = {name: position for position, name in enumerate(header) if name and name not in wanted}
    sheet = Sheet(path, delimiter, [], {name: [] for name in wanted}, {name: [] for name in others})
    for line, cells in _rows(path, text, delimiter, header_line):
        # Files that were joined repeat their header.
        if any(cells) and _names(cells) != header:
            if any(cells[len(header) :]):
                raise InputError(
                    f"{path}, row {line}: it has more cells than the header. Quote any with a {delimiter!r}."
                )
            sheet.lines.append(line)
            for name, position in wanted.items():
                sheet.columns[name].append(cells[position] if position < len(cells) else "")
            for name, position in others.items():
                sheet.others[name].append(sys.intern(cells[position]) if position < len(cells) else "")
    if not (sheet.lines or may_be_empty):
        raise InputError(f"{path} has no rows below its header.")
    return sheet


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    best: tuple[int, int, list[str]] = (0, 1, [])
    for delimiter in _DELIMITERS:
        for line, cells in _rows(path, text[:20_000], delimiter):
            if (count := len({*required} & {*_names(cells)})) == len(required):
                return delimiter, line, _names(cells)
            best = max(best, (count, line, _names(cells)), key=lambda found: found[0])
    missing = ", ".join(name for name in required if name not in best[2])
    raise InputError(f"{path}, row {best[1]}: the header lacks {missing}. It needs {', '.join(required)}.")


def _names(cells: list[str]) -> list[str]:
    names = [cell.lstrip("#\ufeff ").casefold() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _rows(path: Path, text: str, delimiter: str, below: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Yields each row with its line number.

    It is strict below a header. Above it, the delimiter is a guess and the text may be anything.
    """
    lines, line = itertools.islice(io.StringIO(text, newline=""), below, None), below
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=below > 0)
    try:
        for cells in reader:
            yield (line := below + reader.line_num), [" ".join(cell.split()) for cell in cells]
    except csv.Error as error:
        raise InputError(f"{path}, row {line + 1}: {error}. Is a quote left open?") from None
