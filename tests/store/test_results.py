import json
import os
import shutil

import pytest
from stored import CRASHED, diverged, store

from harness import InputError, load_results
from harness.store.curves import binned, curve_steps
from harness.store.results import Results, save


def keys(results):
    return [entry.key for entry in results.manifest("study").entries]


def test_diverging_is_a_result_and_crashing_is_not():
    results = store({"a": {"E": [1, diverged(0), CRASHED, None]}}, {"E": 0})
    assert [results.is_done(key) for key in keys(results)] == [True, True, False, False]


@pytest.mark.parametrize("content", [b"", b'{"format": 1, "key', b"[]", b'{"format": 1}', b"\xff\x00"])
def test_a_damaged_summary_is_named_and_taken_as_missing(content):
    results = store({"a": {"E": [1]}}, {"E": 0})
    path = results.summary_path(keys(results)[0])
    path.write_bytes(content)
    assert not results.is_done(keys(results)[0])
    assert results.damaged == {path}


def test_a_newer_format_is_refused_and_left_alone():
    results = store({"a": {"E": [1]}}, {"E": 0})
    manifest, path = results.manifest("study"), results.folder / "study/experiment.json"
    path.write_text(newer := json.dumps({"format": 99}))
    with pytest.raises(InputError, match="newer rl-harness"):
        results.save_manifest(manifest)
    assert path.read_text() == newer


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    save(tmp_path / "file", "old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        save(tmp_path / "file", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


@pytest.mark.parametrize("name", ["", "..", "a/b", "_trials", "Published", "-x", "a\n"])
def test_a_name_cannot_leave_its_folder_or_take_anothers(name):
    with pytest.raises(InputError, match="cannot name"):
        Results("results").report_folder(name)


def test_a_folder_of_other_files_is_not_written_into(tmp_path):
    save(tmp_path / "results/study/runs.csv", "mine")
    with pytest.raises(InputError, match="other files"):
        store({"a": {"E": [1]}}, {"E": 0})


def test_curves_by_hand():
    assert curve_steps(1000, 25) == [10, 20, 30]
    assert curve_steps(3, 3) == [1, 2, 3]
    assert binned([12, 20, 31, 45], [1, 3, 5, 7], [10, 20, 30, 40]) == [None, 2, 2, 6]


def test_a_summary_in_anothers_place_or_with_a_torn_curve_is_damaged():
    results = store({"a": {"E": [1, 2]}}, {"E": 0})
    first, second = map(results.summary_path, keys(results))
    second.write_text(first.read_text())
    first.write_text(first.read_text().replace("[null,1.0]", "[1.0]"))
    assert [results.summary(key) for key in keys(results)] == [None, None]
    assert results.damaged == {first, second}


def test_a_packed_report_travels_alone_and_may_only_grow(harness):
    store({"a": {"E": [1, 2, CRASHED]}}, {"E": 0}).pack("study")
    shutil.copytree("results/study", "elsewhere/study")
    assert harness("report", "study", "--results", "elsewhere").returncode == 0
    assert load_results("study", results="elsewhere").runs["score"].tolist() == [1, 2]
    with pytest.raises(InputError, match="another --name"):
        store({"b": {"E": [None]}}, {"E": 0}, folder="elsewhere")
    grown = store({"a": {"E": [None, None, 3, 4]}}, {"E": 0}, folder="elsewhere")
    path, trials = grown.pack("study")
    assert trials == 4
    path.write_bytes(torn := path.read_bytes()[:-20])
    assert ("is damaged" in harness("pack", "study", "--results", "elsewhere").stderr, path.read_bytes()) == (
        True,
        torn,
    )


def test_a_report_of_an_experiments_path_says_how_to_name_it(harness):
    store({"a": {"E": [1, 2]}}, {"E": 0}).pack("study")
    for source in ("results/study", "mine=results/study/"):
        refusal = harness("report", source).stderr
        assert "is a path. Give the name 'study', and the folder" in " ".join(refusal.split())
        assert "delete" not in refusal
