"""Telling which kind of table a file is.

Each kind is a module with `fits(sheet, options)`, which looks at the header, and `read(sheet, options)`, which returns
the runs.
"""

from pathlib import Path

from harness.importing.imported_runs import ImportedRun
from harness.importing.logs import evaluations, progress
from harness.importing.options import Options, first_of
from harness.importing.series import RETURNS
from harness.importing.sheets import find_header, read_sheet
from harness.importing.tables import long, rliable, wandb_chart, wide

SUFFIXES = (".csv", ".tsv", ".json")


def names_its_runs(path: Path) -> bool:
    """Returns whether a file is a table with a column of variants or seeds, whatever log it is named like."""
    is_text = path.is_file() and path.suffix in (".csv", ".txt") and path.stat().st_size
    return bool(is_text and first_of(["variant", "seed"], find_header(path, long.KNOWN.__contains__)[2]))


def read_table(path: Path, options: Options) -> list[ImportedRun]:
    if path.suffix.lower() == ".json":
        return rliable.read(path)
    if path.suffix.lower() == ".npz":
        return [evaluations.read(path.parent, [path], options)]
    sheet = read_sheet(
        path, lambda name: name in long.KNOWN or progress.is_known(name, options) or wandb_chart.is_known(name)
    )
    if not sheet.lines:
        raise sheet.fault(None, "there are no rows below the header.")
    if "scored_metric" in sheet.names:  # it would be given the anchors of returns, and higher would be better
        raise sheet.fault(None, "its scores are of a metric, and not returns. Give the name of its experiment instead.")
    is_log = options.values(sheet.names) or first_of(RETURNS, sheet.names)
    for kind in (wandb_chart, long) if is_log else (wandb_chart, long, wide):
        if kind.fits(sheet, options):
            return list(kind.read(sheet, options))
    return [progress.from_sheet(sheet, options)]
