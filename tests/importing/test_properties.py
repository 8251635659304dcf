import csv
import os
from pathlib import Path

import pandas as pd
import pytest
from foreign_files import read_runs
from hypothesis import given, strategies as st

from harness import InputError
from harness.importing.sheets import MAX_FILE_BYTES
from harness.reporter.render import tables

COLUMNS = ["variant", "env", "seed", "score"]
PATH = Path("runs.csv")
letters = st.characters(exclude_categories=["C", "Z"]) | st.sampled_from(list(',;|"=+-@# '))
labels = st.text(letters, min_size=1).filter(lambda text: text == " ".join(text.split()) and text[0] != "'")
scores = st.floats(allow_nan=False, allow_infinity=False)
rows = st.lists(
    st.tuples(labels, labels, st.integers(0, 10**6), scores), min_size=1, max_size=5, unique_by=lambda row: row[:3]
)


def read():
    return [(run.variant, run.env, run.seed, run.score) for run in read_runs(PATH)]


@given(rows)
def test_our_own_table_is_read_back_exactly(rows):
    PATH.write_text(tables.csv(pd.DataFrame(rows, columns=COLUMNS)))
    assert read() == rows


@given(rows, st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_so_is_one_in_any_dialect(rows, delimiter, ending, encoding):
    mark = "," if delimiter == ";" else "."
    with PATH.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=ending)
        writer.writerows([COLUMNS, *((*row[:3], repr(row[3]).replace(".", mark)) for row in rows)])
    assert read() == rows


@given(st.binary() | st.text('a1,.;"\n\r\x00-e').map(str.encode))
def test_any_bytes_give_runs_or_a_message_that_names_the_file(body):
    PATH.write_bytes(b"variant,env,seed,score\na,E,0,1\n" + body)
    try:
        outcome = read()[0]
    except InputError as error:
        outcome = str(error)[: len(str(PATH))]
    assert outcome in (("a", "E", 0, 1), str(PATH))


def test_a_file_past_the_limit_is_not_read():
    PATH.touch()
    os.truncate(PATH, 2 * MAX_FILE_BYTES)
    with pytest.raises(InputError, match="the limit is 500 MB"):
        read()
