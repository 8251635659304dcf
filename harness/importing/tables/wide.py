"""Final scores on one task, with a column for each variant and a row for each seed, as in AdaStop and rlberry."""

import re
from dataclasses import replace

import numpy as np

from harness.importing.imported_runs import ImportedRun
from harness.importing.options import Options
from harness.importing.sheets import Sheet

_INDEX = re.compile(r"|unnamed: 0|index|seeds?|runs?", re.IGNORECASE)
# A log also has columns of numbers, and must not be taken for variants that are called "step" and "loss".
_QUANTITY = re.compile(
    r"(^|[^a-z])((time)?steps?|frames?|epochs?|episodes?|iter(ation)?s?|time|loss|value|len(gth)?|mean|std|"
    r"rew(ard)?s?|returns?|scores?|random|seed|[rltxy]$)($|[^a-z])"
)


def fits(sheet: Sheet, options: Options) -> bool:
    names = [name.casefold() for name in _variants(sheet)]
    quantities = [name for name in names if _QUANTITY.search(name)]
    # A variant or two may have such a word in their labels, as "n-step 3" and "random" do.
    is_log = 2 * len(quantities) > len(names) or any(_QUANTITY.fullmatch(name) for name in names if name != "random")
    is_long = any(name in ("variant", "env", "exp_name", "env_name") for name in names)
    return bool(names) and all(names) and not is_log and not is_long and len(sheet.names) > 1


def read(sheet: Sheet, options: Options) -> list[ImportedRun]:
    variants = _variants(sheet)
    index = sheet.names[: len(sheet.names) - len(variants)]
    numbers = _row_numbers(sheet, index[0]) if index else []
    has_seeds = [name.casefold() for name in index] == ["seed"]
    seeds = numbers if has_seeds else list(range(len(sheet.lines)))
    if len(set(seeds)) < len(seeds):
        row = next(row for row, seed in enumerate(seeds) if seed in seeds[:row])
        raise sheet.fault(row, f"seed {seeds[row]} is in row {sheet.lines[seeds.index(seeds[row])]} already.")
    is_plain = has_seeds or (numbers and max(numbers) <= len(numbers))
    notes = [] if is_plain else ["Each column is read as a variant, and each row as the final score of a seed."]
    runs = []
    for variant, scores in zip(variants, sheet.numbers(*variants, optional=variants), strict=True):
        filled = np.array(sheet.filled(variant), bool)
        if (lost := filled & np.isnan(scores)).any():  # to leave it out would score the variant by its survivors
            raise sheet.fault(int(lost.argmax()), f"the score of {variant} is not a finite number.")
        if not filled.any():
            raise sheet.fault(None, f"the column {variant} has no scores.")
        run = ImportedRun(sheet.path, "scores", "", scores, variant=variant, seed_is_known=has_seeds, notes=notes)
        runs += [replace(run, values=scores[[row]], seed=seeds[row]) for row in np.flatnonzero(filled).tolist()]
    return runs


def _row_numbers(sheet: Sheet, index: str) -> list[int]:
    """Refuses a row that is headed by a task's name, or by "mean", since that is no seed."""
    for row, cell in enumerate(sheet.column(index)):
        if not re.fullmatch(r"\s*\d+([.,]0*)?\s*", cell):
            raise sheet.fault(row, f"with a column for each variant, a row starts with a seed's number, not {cell!r}.")
    return [int(re.split("[.,]", cell)[0]) for cell in sheet.column(index)]


def _variants(sheet: Sheet) -> list[str]:
    return sheet.names[1:] if _INDEX.fullmatch(sheet.names[0]) else sheet.names
