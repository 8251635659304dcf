"""The project's checks. Most run in the one environment that `./run` makes, so that torch is installed once."""

import os
import re
import shutil
import site
import sys
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "types", "tests", "package"]

LEANS_ON_LIBRARIES = [
    "tests/algorithms/test_golden.py",
    "tests/algorithms/test_pixels.py::test_an_episode_is_a_whole_game_while_each_life_ends_a_return",
    "tests/cli/test_play.py",
    "tests/executor/test_cluster.py",
    "tests/executor/test_scheduling.py",
    "tests/registry",
    "tests/reporter/test_files.py",
    "tests/reporter/test_scores.py",
    "tests/reporter/test_sections.py",
    "tests/store",
    "tests/tracking",
]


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
    # Where Python is told to write no bytecode, each process that a test starts would compile the package anew.
    session.run("python", "-m", "compileall", "-q", "harness")
    session.run("pytest", *(session.posargs or ["-q", "-n", "auto", "--maxprocesses", "4"]))


@nox.session
def matrix(session):
    """Runs the tests that `tests` skips: those marked `matrix`, such as every conformance check on every preset."""
    session.run("pytest", "-q", "-n", "auto", "-m", "matrix", "--all-presets", *session.posargs)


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


@nox.session(venv_backend="venv")
def lowest(session):
    """The lowest versions that pyproject.toml allows: the tests that lean most on libraries, then whole commands."""
    project = nox.project.load_toml("pyproject.toml")["project"]
    extras = [one for extra, needs in project["optional-dependencies"].items() if extra != "dev" for one in needs]
    # So each floor has to be a release that exists.
    floors = [re.sub(r">=([^,]+).*", r"==\1", one) for one in (*project["dependencies"], *extras)]
    session.install(*floors, "hypothesis", "pytest", "--editable", ".")
    session.run("pytest", "-q", *(session.posargs or LEANS_ON_LIBRARIES))
    with tempfile.TemporaryDirectory(prefix="with spaces ") as folder, session.chdir(folder):
        tiny = ["ppo", "InvertedPendulum-v5", "--steps", "5000", "--seeds", "2", "--jobs", "1"]
        for command in (
            ["train", *tiny, "--name", "study", "--cluster", "local"],
            ["tune", *tiny, "--trials", "3", "--test-seeds", "2"],
            ["report", "study"],
        ):
            # A mirror that fails leaves the exit status alone.
            if "MLflow is not up to date" in (output := session.run("harness", *command, silent=True)):
                session.error(output)
        if not all(any(Path("results").glob(f"{folder}/*.db")) for folder in ("_mlflow", "_studies")):
            session.error("A database was written elsewhere.")


@nox.session(python=["3.11", "3.12", "3.13", "3.14"], venv_backend="venv")
def pythons(session):
    """A user's code has one hash on every Python. That needs no torch, so each gets a light environment."""
    session.install("lazy-loader", "numpy", "pydantic", "pytest")
    session.run("pytest", "-q", "--noconftest", "tests/registry/test_pythons.py", env={"PYTHONPATH": str(Path.cwd())})


@nox.session(venv_backend="venv")
def docs(session):
    """Builds the manual and the API reference as a site, in build/site. A warning is an error."""
    session.install(*nox.project.dependency_groups(nox.project.load_toml("pyproject.toml"), "docs"))
    with tempfile.TemporaryDirectory() as folder:
        # With nox's own Python, which has the harness and torch.
        session.run(sys.executable, "docs/site/sources.py", folder, external=True)
        shutil.rmtree("build/site", ignore_errors=True)
        options = ["--quiet", "--fail-on-warning", "--conf-dir", "docs/site", "--doctree-dir", f"{folder}/.doctrees"]
        session.run("sphinx-build", *options, folder, "build/site")
    session.log("Open build/site/index.html.")


@nox.session
def browser(session):
    """The report and MLflow's UI in a real browser. It needs `chromium` on the PATH."""
    session.run("pytest", "-q", "tests/browser", *session.posargs)


@nox.session
def latex(session):
    """Compiles the tables and figures into a paper. It needs pdflatex with booktabs and lmodern, and pdffonts."""
    session.run("pytest", "-q", "tests/latex", *session.posargs)


@nox.session
def clang(session):
    """The compiler's tests, built by `clang++`, or by the compiler that CLANG names."""
    if not (compiler := shutil.which(os.environ.get("CLANG", "clang++"))):
        session.error("There is no clang++. On Debian: apt-get install clang")
    whole = ["-n", "auto", "tests/compiler", "tests/training/test_compiled_trials.py"]
    session.run("pytest", "-q", *(session.posargs or whole), env={"CXX": compiler})


@nox.session
def slurm(session):
    """The recipe in docs/cluster.md, on a Slurm that it starts on loopback. It needs Slurm and munge, and root."""
    with tempfile.TemporaryDirectory() as extra:
        session.run("pip", "install", "--quiet", "--no-deps", "--target", extra, "dask-jobqueue==0.9.0")
        path = os.pathsep.join(filter(None, [extra, os.environ.get("PYTHONPATH")]))
        session.run("pytest", "-q", "tests/slurm", *session.posargs, env={"PYTHONPATH": path})


@nox.session
def sequential(session):
    """Simulates `--until-decided`: its errors, and its trials beside AdaStop's. Arguments choose tables by name."""
    with tempfile.TemporaryDirectory() as peers:
        session.run("pip", "install", "--quiet", "--no-deps", "--target", peers, "adastop==0.1.3")
        session.run("python", "tests/benchmarks/until_decided.py", *session.posargs, env={"PYTHONPATH": peers})


@nox.session
def benchmark(session):
    """Speed beside other trainers. Run it on an idle machine; arguments choose rows by name."""
    with tempfile.TemporaryDirectory() as peers:
        # Apart, since its own dependencies (OpenCV, pygame) are not needed to train and would clash with ours.
        session.run("pip", "install", "--quiet", "--no-deps", "--target", peers, "srl-framework==1.4.6")
        # RLtools refuses to share a process with torch.
        session.run("python", "-m", "venv", "--without-pip", f"{peers}/rltools-venv")
        python = f"{peers}/rltools-venv/bin/python"
        if "rltools" in session.posargs or not session.posargs:
            session.run("pip", "--python", python, "install", "--quiet", "rltools[mkl]==2.2.1", "gymnasium==1.4.0")
        environment = {"PYTHONPATH": peers, "RLTOOLS_PYTHON": python}
        session.run("python", "tests/benchmarks/speed.py", *session.posargs, env=environment)
