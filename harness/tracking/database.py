"""What MLflow's client cannot do to its database."""

from pathlib import Path

from mlflow import MlflowClient
from sqlalchemy import NullPool, create_engine, text

from harness.tracking.settings import sqlite_uri


def create_if_missing(database: Path) -> None:
    """Makes the database under another name first, since one whose making was cut short would never open."""
    if not database.exists():
        for leftover in database.parent.glob("unfinished.db*"):
            leftover.unlink()
        MlflowClient(sqlite_uri(unfinished := database.with_name("unfinished.db"))).search_experiments()
        unfinished.replace(database)


def move_artifacts(uri: str, experiment_id: str, old: str, new: str) -> None:
    """Points the stored artifact paths at the new folder.

    MLflow stores whole paths and has no call to change them, so a copy of the folder would write to the original.
    """
    with create_engine(uri, poolclass=NullPool).begin() as connection:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            statement = text(f"UPDATE {table} SET {column} = replace({column}, :old, :new) WHERE experiment_id = :id")
            connection.execute(statement, {"old": old, "new": new, "id": int(experiment_id)})
