"""The project's checks. All run in the one environment that `./run` makes, so torch is installed once."""

import site
import sys
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "types", "tests", "package"]


@nox.session
def lint(session):
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-logo")


@nox.session
def types(session):
    session.run("mypy")


@nox.session
def tests(session):
    session.run("pytest", *(session.posargs or ["-q", "-n", "auto", "--maxprocesses", "4"]))


@nox.session
def package(session):
    """Builds a wheel, installs it away from the checkout, and runs a built-in experiment from another folder."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        python = str(folder / "venv/bin/python")
        session.run("python", "-m", "build", "--quiet", "--outdir", str(folder))
        session.run("python", "-m", "venv", "--without-pip", str(folder / "venv"))
        session.run("pip", "--python", python, "install", "--quiet", "--no-deps", *map(str, folder.glob("*.whl")))
        # Lends it our libraries. A folder named in a .pth file has its own ignored, and with them the editable install.
        packages = folder / f"venv/lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
        (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
        with session.chdir(folder):
            session.run(python, "-c", f"import harness; assert harness.__file__.startswith({str(packages)!r})")
            session.run("venv/bin/harness", "run", "quickstart", "--steps", "5000", "--seeds", "1")


@nox.session
def browser(session):
    """The report and MLflow's UI in a real browser. It needs `chromium` on the PATH."""
    session.run("pytest", "-q", "tests/browser", *session.posargs)


@nox.session
def benchmark(session):
    """Speed beside Stable-Baselines3. Run it on an idle machine; arguments choose rows by name."""
    with tempfile.TemporaryDirectory() as peers:
        # Apart, since its own dependencies (OpenCV, pygame) are not needed to train and would clash with ours.
        session.run("pip", "install", "--quiet", "--no-deps", "--target", peers, "srl-framework==1.4.6")
        session.run("python", "tests/benchmarks/speed.py", *session.posargs, env={"PYTHONPATH": peers})
