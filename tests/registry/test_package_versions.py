"""Versions are in keys, so the quick way to find one must agree with Python's own."""

import importlib.metadata

import pytest

from harness.registry.fingerprint import package_version


def test_the_version_is_that_of_the_distribution_that_python_names(tmp_path, monkeypatch):
    for name, record in {"b": "shared/__init__.py,,\nown/__init__.py,,", "a": "shared/part.py,,\nlone.py,,"}.items():
        (folder := tmp_path / f"{name}-1.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.{ord(name)}\n")
        (folder / "RECORD").write_text(record)
        for line in record.splitlines():
            (file := tmp_path / line.rstrip(",")).parent.mkdir(exist_ok=True)
            file.touch()
    monkeypatch.syspath_prepend(tmp_path)
    known = importlib.metadata.packages_distributions()
    monkeypatch.setattr("harness.registry.fingerprint._distributions", lambda: known)
    for module in ("shared", "own", "lone", "gymnasium", "mujoco", "torch", "numpy"):
        assert package_version.__wrapped__(module) == importlib.metadata.version(min(known[module]))
    assert package_version.__wrapped__("absent") is None
    monkeypatch.setattr("harness.registry.fingerprint._distributions", lambda: pytest.fail("it read every file's name"))
    assert package_version.__wrapped__("own") == "1.98"
