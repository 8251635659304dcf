"""A table of the scores that count as 0 and 1."""

import math
from pathlib import Path

from harness.importing.options import first_of
from harness.importing.sheets import read_columns

Anchors = dict[str, tuple[float, float | None]]


def read_anchors(path: Path, sign: int = 1) -> Anchors:
    """`sign` is -1 where lower scores are better."""
    sheet, anchors = read_columns(path, ("env", "random")), Anchors()
    if not sheet.lines:
        raise sheet.fault(None, "there are no rows below the header.")
    randoms, *bests = sheet.numbers("random", *["best"] * bool(first_of(["best"], sheet.names)), optional=["best"])
    for row, (env, random) in enumerate(zip(sheet.labels("env"), randoms.tolist(), strict=True)):
        best = float(bests[0][row]) if bests else math.nan
        if env in anchors:
            raise sheet.fault(row, f"{env} has anchors already.")
        if sign * best <= sign * random:
            raise sheet.fault(row, f"the best score of {env} is not {'above' if sign > 0 else 'below'} the random one.")
        anchors[env] = random, None if math.isnan(best) else best
    return anchors
