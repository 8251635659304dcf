"""What MLflow's client cannot do to its database."""

import functools
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Metric
from sqlalchemy import Engine, NullPool, create_engine, text

from harness.registry.settings import cache_folder
from harness.store.results import save
from harness.tracking.settings import sqlite_uri


def create_if_missing(database: Path) -> None:
    """Makes the database under another name first, since one whose making was cut short would never open.

    MLflow takes seconds to run its migrations, so an empty one is kept in the cache.
    """
    if database.exists():
        return
    unfinished, cached = database.with_name("unfinished.db"), cache_folder() / f"mlflow-{mlflow.__version__}.db"
    _remove(unfinished)
    try:
        save(unfinished, cached.read_bytes())
        _settle(unfinished)
    except (OSError, sqlite3.Error):
        _remove(unfinished)
        MlflowClient(sqlite_uri(unfinished)).search_experiments()
        with suppress(OSError):
            save(cached, unfinished.read_bytes())
        _settle(unfinished)
    unfinished.replace(database)


def _remove(database: Path) -> None:
    for path in database.parent.glob(f"{database.name}*"):  # with its journal
        path.unlink()


def _settle(database: Path) -> None:
    """Checks an empty database, and has the artifacts of its experiment "Default" kept beside it."""
    with closing(sqlite3.connect(database)) as connection, connection:
        if connection.execute("PRAGMA quick_check").fetchall() != [("ok",)]:
            raise sqlite3.DatabaseError("database disk image is malformed")
        artifacts = database.absolute().with_name("artifacts") / "0"
        connection.execute("UPDATE experiments SET artifact_location = ?", [artifacts.as_uri()])


def insert_points(uri: str, run_id: str, points: Sequence[Metric]) -> None:
    """Adds finite points to a run's curves in SQLite. Each curve's last point is for `log_batch`, which indexes it.

    That call makes an object of every row, and so could not keep up with a cluster.
    """
    columns = '"key", value, timestamp, step, run_uuid, is_nan'
    rows = [(one.key, one.value, one.timestamp, one.step, run_id) for one in points]
    with _engine(uri).begin() as connection:
        connection.exec_driver_sql(f"INSERT OR IGNORE INTO metrics ({columns}) VALUES (?, ?, ?, ?, ?, 0)", rows)


@functools.cache
def _engine(uri: str) -> Engine:
    return create_engine(uri, poolclass=NullPool)


def move_artifacts(uri: str, experiment_id: str, old: str, new: str) -> None:
    """Points the stored artifact paths at the new folder.

    MLflow stores whole paths and has no call to change them, so a copy of the folder would write to the original.
    """
    with _engine(uri).begin() as connection:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            statement = text(f"UPDATE {table} SET {column} = replace({column}, :old, :new) WHERE experiment_id = :id")
            connection.execute(statement, {"old": old, "new": new, "id": int(experiment_id)})
