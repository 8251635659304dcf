"""What MLflow's client cannot do to its database."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from sqlalchemy import NullPool, create_engine, text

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


def move_artifacts(uri: str, experiment_id: str, old: str, new: str) -> None:
    """Points the stored artifact paths at the new folder.

    MLflow stores whole paths and has no call to change them, so a copy of the folder would write to the original.
    """
    with create_engine(uri, poolclass=NullPool).begin() as connection:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            statement = text(f"UPDATE {table} SET {column} = replace({column}, :old, :new) WHERE experiment_id = :id")
            connection.execute(statement, {"old": old, "new": new, "id": int(experiment_id)})
