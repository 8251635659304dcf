"""Fonts for names that Matplotlib's own has no letters for."""

import functools
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font


def fallbacks(texts: Iterable[str]) -> tuple[list[str], str | None]:
    """Returns the families that have the letters which the current font lacks, and a warning if some are in none."""
    letters = {letter for text in texts for letter in text if not letter.isascii() and letter.isprintable()}
    if not letters:
        return [], None
    families, lacking = _covering(font_manager.findfont(font_manager.FontProperties()), "".join(sorted(letters)))
    scripts = ", ".join(dict.fromkeys(unicodedata.name(letter, "unnamed").split()[0] for letter in lacking))
    warning = (
        f"No font here has {lacking[:20]} ({scripts}), so figures show boxes in their place. Install one, such as "
        "fonts-wqy-microhei for Chinese, Japanese and Korean, or fonts-noto-core for most other scripts."
    )
    return list(families), warning if lacking else None


@functools.cache
def _covering(current: str, letters: str) -> tuple[tuple[str, ...], str]:
    families = []
    # Matplotlib's list may predate a font that was installed for this. Noto's CJK is not TrueType, so it comes last.
    others = sorted(
        font_manager.findSystemFonts(), key=lambda path: ("CJK" in path, "Regular" not in path, "Bold" in path, path)
    )
    for path in (current, str(font_manager.findfont("DejaVu Sans")), *others):
        with suppress(OSError, RuntimeError):  # one that FreeType cannot read
            font = FT2Font(path)
            lacking = "".join(letter for letter in letters if not font.get_char_index(ord(letter)))
            if lacking != letters and font.scalable and "Emoji" not in Path(path).name:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                letters = lacking
        if not letters:
            break
    return tuple(families), letters
