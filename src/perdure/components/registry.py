"""Model versions and the `champion` alias, in MLflow's registry."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from mlflow.entities.model_registry import ModelVersion

from perdure.components.bundle import Bundle
from perdure.components.tracking import Run, Tracker
from perdure.components.workspace import Workspace
from perdure.core.errors import InputError
from perdure.core.files import locked

CHAMPION = "champion"
_RETRAIN = "Train one with `perdure retrain`."


@dataclass(frozen=True)
class Version:
    number: int
    run: Run
    tags: dict[str, str]

    def bundle(self) -> Bundle:
        return Bundle.open(self.run.path("model"))

    def metrics(self) -> Any:
        """The report of its latest evaluation."""
        return self.run.read_json("metrics.json")

    def verdict(self) -> Any:
        """The gate's latest verdict on it, or None."""
        name = self.tags.get("verdict")
        return self.run.read_json(name) if name else None


class Registry:
    """The versions of the one registered model of a workspace, which is named after its task."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self.name = workspace, workspace.settings()[1].task
        self._tracker = Tracker(workspace)
        self._client = self._tracker.client

    def _version(self, entry: ModelVersion) -> Version:
        return Version(int(entry.version), self._tracker.run(str(entry.run_id)), dict(entry.tags))

    def _search(self, condition: str = "") -> list[Version]:
        entries = self._client.search_model_versions(f"name = '{self.name}'{condition}")
        return sorted(map(self._version, entries), key=lambda version: version.number)

    def versions(self) -> list[Version]:
        return self._search()

    def aliases(self) -> dict[str, int]:
        models = self._client.search_registered_models(f"name = '{self.name}'")
        return {alias: int(number) for model in models for alias, number in model.aliases.items()}

    def champion(self) -> Version | None:
        return self.get(CHAMPION) if CHAMPION in self.aliases() else None

    def get(self, reference: str) -> Version:
        """A version by its alias or its number."""
        aliases, versions = self.aliases(), {str(v.number): v for v in self.versions()}
        version = versions.get(str(aliases.get(reference, reference.removeprefix("v"))))
        if version is None:
            known = ", ".join([*aliases, *versions])
            fix = f"Choose from {known}, or give an exported folder." if known else _RETRAIN
            raise InputError(f"{self._workspace.root} has no model '{reference}'. {fix}")
        return version

    def find(self, bundle: Bundle) -> Version | None:
        return next(
            (v for v in self.versions() if v.tags.get("model_id") == bundle.card.run_id), None
        )

    def register(self, bundle: Bundle) -> Version:
        """The bundle's version, which is new only if the bundle is."""
        if (version := self.find(bundle)) is not None:
            return version
        run = self._tracker.run(bundle.card.run_id)
        if not self._tracker.has_run(run.id):
            # The model came from DVC's cache or remote, and was trained under another store.
            with self._tracker.training_run(bundle.card) as run:
                run.log_path(bundle.folder)
        if not self._client.search_registered_models(f"name = '{self.name}'"):
            self._client.create_registered_model(self.name)
        tags = {"model_id": bundle.card.run_id, "data_hash": bundle.card.data_hash}
        source = f"{run.artifact_uri}/model"
        return self._version(self._client.create_model_version(self.name, source, run.id, tags))

    def tag(self, version: Version, **tags: str) -> None:
        for key, value in tags.items():
            self._client.set_model_version_tag(self.name, str(version.number), key, value)
            version.tags[key] = value

    @contextmanager
    def promotion_lock(self) -> Iterator[None]:
        """Aliases have no compare-and-swap, so reading the champion and moving it go under this."""
        with locked(self._workspace.internal / "promotion.lock", "another promotion"):
            yield

    def crown(self, version: Version) -> None:
        self._client.set_registered_model_alias(self.name, CHAMPION, str(version.number))
