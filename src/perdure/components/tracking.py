"""Runs in a workspace's MLflow store: the embedded SQLite file, or a shared Postgres."""

import json
import logging
import platform
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import sqlalchemy
from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, RunTag
from mlflow.entities import Run as Record

from perdure.components.bundle import Bundle, Card
from perdure.components.faults import outage
from perdure.components.postgres import advisory_lock, with_driver
from perdure.components.pyfunc import descriptors
from perdure.components.store import Store
from perdure.components.workspace import Workspace
from perdure.core.config import flatten
from perdure.core.errors import InputError
from perdure.core.files import locked, value_digest
from perdure.core.progress import say

PARENT = "mlflow.parentRunId"
STOPPED = "stopped_at"
"""The tag of a trial that ended well but early, and so has no model."""

_EXPERIMENT = "retrain"
_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_RETRY_SECONDS = 30


class Run:
    def __init__(self, tracker: "Tracker", run_id: str, record: Record | None = None) -> None:
        self._tracker, self._client, self.id = tracker, tracker.client, run_id
        self._record, self._retry_at = record, 0.0

    @property
    def record(self) -> Record:
        """The run as it was when first read."""
        self._record = self._record or self._client.get_run(self.id)
        return self._record

    @property
    def tags(self) -> dict[str, str]:
        return dict(self.record.data.tags)

    @property
    def artifacts(self) -> Store:
        """Written here rather than by MLflow, whose writes are not atomic."""
        return Store(self.record.info.artifact_uri, self._tracker.services.s3_endpoint)

    @cached_property
    def _logged_step(self) -> int:
        return max(
            (m.step for m in self._client.get_metric_history(self.id, "train/loss")), default=0
        )

    def log_curve(
        self, curve: list[tuple[int, dict[str, float]]], *, patient: bool = False
    ) -> None:
        """Log the steps that the run lacks. If `patient`, an outage leaves them for next time."""
        if patient and time.monotonic() < self._retry_at:
            return
        try:
            new = [(step, values) for step, values in curve if step > self._logged_step]
            self._log([(f"train/{n}", v, step) for step, values in new for n, v in values.items()])
            self._logged_step = max([self._logged_step, *(step for step, _ in new)])
        except Exception as error:
            if not patient or outage(error) is None:
                raise
            say("MLflow's store cannot be written to. Training goes on, and will log later.")
            self._retry_at = time.monotonic() + _RETRY_SECONDS

    def log_metrics(self, values: Mapping[str, float], step: int = 0) -> None:
        self._log([(name, value, step) for name, value in values.items()])

    def _log(self, points: list[tuple[str, float, int]]) -> None:
        now = int(time.time() * 1000)
        if points:
            self._client.log_batch(self.id, [Metric(_legal(n), v, now, s) for n, v, s in points])

    def tag(self, tags: Mapping[str, str]) -> None:
        self._client.log_batch(self.id, tags=[RunTag(*pair) for pair in tags.items()])
        self.record.data.tags.update(tags)

    def log_json(self, artifact: str, document: Any) -> None:
        (self.artifacts / artifact).write(json.dumps(document, allow_nan=False).encode())

    def read_json(self, artifact: str) -> Any:
        """An artifact's content, or None if it was never logged or is damaged."""
        with suppress(ValueError):
            return json.loads((self.artifacts / artifact).read() or b"null")
        say(f"{(self.artifacts / artifact).url} is damaged, and is taken as missing.")
        return None

    def log_path(self, path: Path) -> None:
        """Copy a file or a folder in, under its own name."""
        (self.artifacts / path.name).put(path)

    def log_model(self, bundle: Bundle) -> None:
        """Store a bundle, with what MLflow needs to load it."""
        for path in bundle.files():
            (self.artifacts / "model" / path.name).put(path)
        for name, text in descriptors().items():
            (self.artifacts / "model" / name).write(text.encode())

    def bundle(self) -> Bundle:
        stored = self.artifacts / "model"
        if stored.local:
            return Bundle.open(stored.local)
        copy = self._tracker.workspace.internal / "models" / self.id
        with locked(copy.with_suffix(".lock"), "a download of this model"):
            with suppress(InputError):
                return Bundle.open(copy).verified()
            shutil.rmtree(copy, ignore_errors=True)
            stored.get_folder(copy)
            return Bundle.open(copy)

    def end(self, status: str, error: str | None = None) -> None:
        if error is not None:
            self.tag({"error": error[:2000]})
        self._client.set_terminated(self.id, status)

    @contextmanager
    def running(self) -> Iterator[None]:
        """End the run with a true status."""
        try:
            yield
        except BaseException as error:
            # If the store is what failed, the next run in this workspace sets the status.
            with suppress(MlflowException):
                self.end(*(("FAILED", str(error)) if isinstance(error, Exception) else ("KILLED",)))
            raise
        self.end("FINISHED")


def _legal(name: str) -> str:
    """A name that MLflow accepts. Class names may hold anything, and are escaped to stay apart."""
    escaped = re.sub(r"[^\w\-/ ]|(?<=/)/", lambda match: f"_{ord(match[0]):x}_", name)
    return escaped if len(escaped) <= 250 else f"{escaped[:120]}_{escaped[-120:]}"


class Tracker:
    def __init__(self, workspace: Workspace) -> None:
        for name in ("mlflow", "alembic", "sqlalchemy"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self.workspace, self.services = workspace, workspace.services()
        self._owner = value_digest([platform.node(), str(workspace.root)])[:16]
        shared = self.services.mlflow
        embedded = f"sqlite:///{workspace.root / 'mlflow.db'}"
        self.uri = with_driver(shared, "psycopg") if shared else embedded
        # Two processes that create the store at once break its migrations.
        with self.lock("store", "the set-up of the MLflow store"):
            self.client = MlflowClient(self.uri, self.uri)
            self.experiment = self._experiment()

    @contextmanager
    def lock(self, name: str, holder: str) -> Iterator[Callable[[], object]]:
        """A lock over all who use this store. The function given raises if it was lost."""
        if self.services.mlflow:
            with advisory_lock(self.services.mlflow, name, holder) as confirm:
                yield confirm
        else:
            with locked(self.workspace.internal / f"{name}.lock", holder):
                yield lambda: None

    def _experiment(self) -> str:
        home, storage = (self.workspace.root / "mlartifacts").as_uri(), self.workspace.storage()
        location = home if storage is None else (storage / "mlflow").url
        name = self.services.model_name or _EXPERIMENT
        found = self.client.get_experiment_by_name(name)
        if found is None:
            return str(self.client.create_experiment(name, location, {"home": home}))
        embedded, old = (
            self.services.mlflow is None,
            found.tags.get("home", found.artifact_location),
        )
        # MLflow stores absolute locations, and has no API to change them.
        if embedded and old != home:
            self._execute(
                [
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old"
                    for table, column in _LOCATIONS
                ],
                {"old": old, "new": home},
            )
            self.client.set_experiment_tag(found.experiment_id, "home", home)
        if (embedded or storage) and found.artifact_location != location:
            update = "UPDATE experiments SET artifact_location = :new WHERE experiment_id = :id"
            self._execute([update], {"new": location, "id": int(found.experiment_id)})
        return str(found.experiment_id)

    def _execute(self, statements: list[str], values: Mapping[str, object]) -> None:
        with self._engine.begin() as database:
            for statement in statements:
                database.execute(sqlalchemy.text(statement), values)

    @cached_property
    def _engine(self) -> sqlalchemy.Engine:
        return sqlalchemy.create_engine(self.uri, poolclass=sqlalchemy.NullPool)

    def select(self, statement: str, **values: object) -> list[Any]:
        """Rows from MLflow's tables. Its client loads every setting and metric of each run."""
        lists: list[Any] = [
            sqlalchemy.bindparam(k, expanding=True) for k, v in values.items() if type(v) is list
        ]
        with self._engine.connect() as database:
            return list(database.execute(sqlalchemy.text(statement).bindparams(*lists), values))

    def curves(self, run: Run) -> dict[str, list[tuple[int, float]]]:
        """Each term of a run's training, by step."""
        curves: dict[str, list[tuple[int, float]]] = {}
        query = "SELECT key, step, value FROM metrics WHERE run_uuid = :id ORDER BY step"
        for key, step, value in self.select(query, id=run.id):
            if key.startswith("train/"):
                curves.setdefault(key.removeprefix("train/"), []).append((step, value))
        return curves

    def last_report(self, run: Run) -> tuple[int, int] | None:
        """The last step that a run logged, and when, in milliseconds."""
        query = "SELECT step, timestamp FROM latest_metrics WHERE run_uuid = :id AND key = :key"
        return next(iter(self.select(query, id=run.id, key="train/loss")), None)

    def run(self, run_id: str) -> Run:
        return Run(self, run_id)

    def search(self, condition: str = "", limit: int = 50_000) -> list[Run]:
        """The newest runs that meet a condition in MLflow's search syntax."""
        records = self.client.search_runs([self.experiment], condition, max_results=limit)
        return [Run(self, record.info.run_id, record) for record in records]

    def has_run(self, run_id: str) -> bool:
        try:
            return bool(self.client.get_run(run_id).info.lifecycle_stage == "active")
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False

    def finished(self, key: str) -> list[Run]:
        """The runs that ended well under this key."""
        return self.search(f"tags.key = '{key}' and attributes.status = 'FINISHED'")

    def trained(self, key: str) -> Run | None:
        """A run that already holds this recipe's model, intact."""
        for run in (run for run in self.finished(key) if STOPPED not in run.tags):
            try:
                run.bundle().verified()
            except InputError:
                say(f"The model of run {run.id} is damaged, so it is trained again.")
            else:
                return run
        return None

    def close_abandoned(self) -> None:
        """Mark what a killed process left running. Call this under the workspace's run lock."""
        for run in self.search(f"tags.owner = '{self._owner}' and attributes.status = 'RUNNING'"):
            run.end("KILLED")

    def start(
        self, key: str, tags: Mapping[str, str], card: Card | None = None, name: str | None = None
    ) -> Run:
        """This workspace's unfinished run under `key`, or else a new one that records `card`."""
        own = f"tags.key = '{key}' and tags.owner = '{self._owner}'"
        for run in self.search(f"{own} and attributes.status != 'FINISHED'", 1):
            self.client.update_run(run.id, "RUNNING")
            run.tag(tags)
            if "error" in run.tags:
                self.client.delete_tag(run.id, "error")
            return run
        tags = {"key": key, "owner": self._owner, **tags, **(_tags(card) if card else {})}
        record = self.client.create_run(self.experiment, tags=tags, run_name=name)
        run = Run(self, record.info.run_id, record)
        if card is not None:
            params = [
                Param(key, value if isinstance(value, str) else json.dumps(value))
                for key, value in flatten(card.settings).items()
            ]
            self.client.log_batch(run.id, params=params)
            run.log_json("settings.json", card.settings)
        return run


def _tags(card: Card) -> dict[str, str]:
    tags = {"data_hash": card.data_hash} | {f"code_{k}": v for k, v in card.code.items()}
    if "commit" in card.code:
        tags["mlflow.source.git.commit"] = card.code["commit"]
    if card.ancestors:
        tags["warm_start_run"] = card.ancestors[0]
    return tags
