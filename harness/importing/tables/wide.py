"""Final scores on one task, with a column for each variant and a row for each seed, as in AdaStop and rlberry."""

import re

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
    variants, has_seeds = _variants(sheet), sheet.names[0].casefold() == "seed"
    columns = sheet.numbers(*variants, *["seed"] * has_seeds, optional=variants)
    seeds = sheet.whole("seed", columns.pop()).tolist() if has_seeds else list(range(len(sheet.lines)))
    if len(set(seeds)) < len(seeds):
        row = next(row for row, seed in enumerate(seeds) if seed in seeds[:row])
        raise sheet.fault(row, f"seed {seeds[row]} is in row {sheet.lines[seeds.index(seeds[row])]} already.")
    notes = [] if _INDEX.fullmatch(sheet.names[0]) else ["Each column is read as a variant, and each row as a seed."]
    runs = []
    for variant, scores in zip(variants, columns, strict=True):
        filled = np.array(sheet.filled(variant), bool)
        if (lost := filled & np.isnan(scores)).any():  # to leave it out would score the variant by its survivors
            raise sheet.fault(int(lost.argmax()), f"the score of {variant} is not a finite number.")
        if not filled.any():
            raise sheet.fault(None, f"the column {variant} has no scores.")
        for row in np.flatnonzero(filled):
            place = {"variant": variant, "seed": seeds[row], "seed_is_known": has_seeds}
            runs.append(ImportedRun(sheet.path, "scores", "", scores[row : row + 1], **place, notes=notes))
    return runs


def _variants(sheet: Sheet) -> list[str]:
    return sheet.names[1:] if _INDEX.fullmatch(sheet.names[0]) else sheet.names
