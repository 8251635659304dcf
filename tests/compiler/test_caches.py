import shutil
from pathlib import Path

import pytest

from harness.compiler.builds import build
from harness.envs.jit import kernel

SOURCE = 'extern "C" int answer() { return 42; }'


def test_a_damaged_build_is_made_again(monkeypatch, caplog):
    monkeypatch.setenv("HARNESS_CACHE", "first")
    build(SOURCE)
    monkeypatch.setenv("HARNESS_CACHE", shutil.copytree("first", "second"))  # the first's library stays loaded
    (library,) = Path("second/builds").glob("*.so")
    library.write_bytes(library.read_bytes()[:3000])
    assert build(SOURCE).answer() == 42
    assert "is damaged, so it is built again" in caplog.text


def test_a_build_that_cannot_be_written_is_no_reason_to_go_eager(monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", "cache")
    build(SOURCE)
    (checksum,) = Path("cache/builds").glob("*.sha256")
    checksum.unlink()
    checksum.with_suffix(".part").mkdir()
    with pytest.raises(OSError, match="Cannot build in cache/builds"):
        build(SOURCE)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_kernel_is_made_again(suffix, caplog, tmp_path):
    (path := tmp_path / "doubling.py").write_text("def double(x): return 2 * x")
    exec(compile(path.read_text(), path, "exec"), names := {"__name__": __name__})
    kernel(names["double"])(1)
    (cached,) = Path("__pycache__").glob(f"*.{suffix}")
    cached.write_bytes(cached.read_bytes()[:40])
    assert [kernel(names["double"])(2) for _ in range(2)] == [4, 4]
    assert caplog.text.count("is damaged") == 1
