"""Runs in a workspace's embedded MLflow store."""

import json
import logging
import re
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param
from mlflow.utils.file_utils import local_file_uri_to_path

from perdure.components.bundle import Card
from perdure.components.workspace import Workspace
from perdure.core.config import flatten
from perdure.core.files import locked, read_json

_EXPERIMENT = "retrain"
_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


class Run:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self._client, self.id = client, run_id

    @property
    def artifact_uri(self) -> str:
        return str(self._client.get_run(self.id).info.artifact_uri)

    def path(self, artifact: str) -> Path:
        return Path(local_file_uri_to_path(self.artifact_uri)) / artifact

    def log_training(self, values: Mapping[str, float], step: int) -> None:
        self.log_metrics({f"train/{name}": value for name, value in values.items()}, step)

    def log_metrics(self, values: Mapping[str, float], step: int = 0) -> None:
        now = int(time.time() * 1000)
        metrics = [Metric(_legal(name), value, now, step) for name, value in values.items()]
        self._client.log_batch(self.id, metrics)

    def log_json(self, artifact: str, document: Any) -> None:
        self._client.log_text(self.id, json.dumps(document, allow_nan=False), artifact)

    def read_json(self, artifact: str) -> Any:
        """An artifact's content, or None if it was never logged."""
        path = self.path(artifact)
        return read_json(path) if path.exists() else None

    def log_path(self, path: Path) -> None:
        """Copy a file or a folder in, under its own name."""
        self._client.log_artifact(self.id, str(path))


def _legal(name: str) -> str:
    """A name that MLflow accepts. Class names may hold anything, and are escaped to stay apart."""
    escaped = re.sub(r"[^\w\-/ ]|(?<=/)/", lambda match: f"_{ord(match[0]):x}_", name)
    return escaped if len(escaped) <= 250 else f"{escaped[:120]}_{escaped[-120:]}"


class Tracker:
    def __init__(self, workspace: Workspace) -> None:
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        logging.getLogger("alembic").setLevel(logging.ERROR)
        database = workspace.root / "mlflow.db"
        location = (workspace.root / "mlartifacts").as_uri()
        uri = f"sqlite:///{database}"
        # Two processes that create the store at once break its migrations.
        with locked(workspace.internal / "store.lock", "the set-up of the MLflow store"):
            self.client = MlflowClient(uri, uri)
            experiment = self.client.get_experiment_by_name(_EXPERIMENT)
            if experiment is None:
                self._experiment = self.client.create_experiment(_EXPERIMENT, location)
            else:
                self._experiment = experiment.experiment_id
                if experiment.artifact_location != location:
                    _relocate(database, experiment.artifact_location, location)

    def run(self, run_id: str) -> Run:
        return Run(self.client, run_id)

    def has_run(self, run_id: str) -> bool:
        try:
            return bool(self.client.get_run(run_id).info.lifecycle_stage == "active")
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False

    @contextmanager
    def training_run(self, card: Card) -> Iterator[Run]:
        """A run that records what `card` says, and ends with a true status."""
        tags = {"data_hash": card.data_hash} | {f"code_{k}": v for k, v in card.code.items()}
        if "commit" in card.code:
            tags["mlflow.source.git.commit"] = card.code["commit"]
        if card.ancestors:
            tags["warm_start_run"] = card.ancestors[0]
        run = self.run(self.client.create_run(self._experiment, tags=tags).info.run_id)
        status = "KILLED"
        try:
            params = [
                Param(key, value if isinstance(value, str) else json.dumps(value))
                for key, value in flatten(card.settings).items()
            ]
            self.client.log_batch(run.id, params=params)
            run.log_json("settings.json", card.settings)
            yield run
            status = "FINISHED"
        except Exception:
            status = "FAILED"
            raise
        finally:
            self.client.set_terminated(run.id, status)


def _relocate(database: Path, old: str, new: str) -> None:
    """Follow a workspace that was moved or copied. MLflow stores absolute paths and has no API."""
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        for table, column in _LOCATIONS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": old, "new": new},
            )
