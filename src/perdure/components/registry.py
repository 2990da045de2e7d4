"""Model versions, the `champion` alias and its history, in MLflow's registry."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from mlflow.entities.model_registry import ModelVersion

from perdure.components.bundle import Bundle
from perdure.components.history import Event
from perdure.components.tracking import Run, Tracker
from perdure.components.workspace import Workspace
from perdure.core.errors import InputError

CHAMPION = "champion"
SELECTED = "selected_on"
"""The tag of a run or a version that was one of several compared on a split."""

_RETRAIN = "Train one with `perdure retrain`."
_EVENT, _PENDING = "history.", "pending"


@dataclass(frozen=True)
class Version:
    number: int
    run: Run
    tags: dict[str, str]

    def bundle(self) -> Bundle:
        return self.run.bundle()

    def metrics(self) -> Any:
        """The report of its latest evaluation."""
        return self.run.read_json("metrics.json")

    def verdict(self) -> Any:
        """The gate's latest verdict on it, or None."""
        name = self.tags.get("verdict")
        return self.run.read_json(name) if name else None


class Registry:
    """The versions of a workspace's one registered model."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self.tracker = workspace, Tracker(workspace)
        self.name = self.tracker.services.model_name or workspace.settings()[1].task
        self._client = self.tracker.client

    def _version(self, entry: ModelVersion) -> Version:
        return Version(int(entry.version), self.tracker.run(str(entry.run_id)), dict(entry.tags))

    def _search(self, condition: str = "") -> list[Version]:
        entries = self._client.search_model_versions(f"name = '{self.name}'{condition}")
        return sorted(map(self._version, entries), key=lambda version: version.number)

    def versions(self) -> list[Version]:
        return self._search()

    def _state(self) -> tuple[dict[str, int], dict[str, str]]:
        """The registered model's aliases and tags."""
        for model in self._client.search_registered_models(f"name = '{self.name}'"):
            return {name: int(number) for name, number in model.aliases.items()}, dict(model.tags)
        return {}, {}

    def aliases(self) -> dict[str, int]:
        return self._state()[0]

    def champion(self) -> Version | None:
        number = self.aliases().get(CHAMPION)
        return None if number is None else self.get(str(number))

    def get(self, reference: str) -> Version:
        """A version by its alias or its number."""
        aliases = self.aliases()
        number = str(aliases.get(reference, reference.removeprefix("v")))
        if number.isascii() and number.isdecimal() and len(number) < 10:
            for version in self._search(f" and version_number = {int(number)}"):
                return version
        known = ", ".join([*aliases, *(str(version.number) for version in self.versions())])
        fix = f"Choose from {known}, or give an exported folder." if known else _RETRAIN
        raise InputError(f"{self._workspace.root} has no model '{reference}'. {fix}")

    def find(self, model_id: str) -> Version | None:
        """The version of the model that this run trained."""
        found = self._search(f" and tags.model_id = '{model_id}'") if model_id.isalnum() else []
        return found[0] if found else None

    def register(self, bundle: Bundle) -> Version:
        """The bundle's version, which is new only if the bundle is."""
        card = bundle.card
        with self.tracker.lock(f"register-{self.name}", "another registration"):
            if (version := self.find(card.run_id)) is not None:
                return version
            run = self.tracker.run(card.run_id)
            if not self.tracker.has_run(run.id):
                # The model came from DVC's cache or remote, and was trained under another store.
                run = self.tracker.start(card.run_id, {"kind": "retrain"}, card)
                with run.running():
                    run.log_model(bundle.verified())
            if not self._client.search_registered_models(f"name = '{self.name}'"):
                self._client.create_registered_model(self.name)
            tags = {"model_id": card.run_id, "data_hash": card.data_hash}
            tags |= {key: value for key, value in run.tags.items() if key == SELECTED}
            source = (run.artifacts / "model").url
            return self._version(self._client.create_model_version(self.name, source, run.id, tags))

    def tag(self, version: Version, tags: Mapping[str, str]) -> None:
        for key, value in tags.items():
            self._client.set_model_version_tag(self.name, str(version.number), key, value)
            version.tags[key] = value

    def history(self) -> list[Event]:
        """Every decision, oldest first, ending with the present champion."""
        return self._history(*self._state())

    @staticmethod
    def _history(aliases: Mapping[str, int], tags: Mapping[str, str]) -> list[Event]:
        events = [Event.decode(tags[key]) for key in sorted(tags) if key.startswith(_EVENT)]
        champion, last = aliases.get(CHAMPION), events[-1].champion if events else None
        if champion != last:
            pending = Event.decode(tags[_PENDING]) if _PENDING in tags else None
            if pending is None or (pending.previous, pending.version) != (last, champion):
                moved = "The alias was moved outside Perdure, without the gate."
                pending = Event("external", champion, last, moved, "mlflow", None)
            events.append(pending)
        return events

    @contextmanager
    def deciding(self) -> Iterator[Callable[[Event], None]]:
        """Hold the promotion lock, and give the one function that may move the champion.

        Aliases have no compare-and-swap, and MLflow has no transactions. So an event is noted as
        pending before the alias moves, and a crash after that leaves it for the next holder.
        """
        with self.tracker.lock(f"promotion-{self.name}", "another promotion") as confirm:

            def settle(*more: Event) -> None:
                aliases, tags = self._state()
                for index, event in enumerate([*self._history(aliases, tags), *more], 1):
                    if (key := f"{_EVENT}{index:06}") not in tags:
                        self._client.set_registered_model_tag(self.name, key, event.encode())
                if _PENDING in tags:
                    self._client.delete_registered_model_tag(self.name, _PENDING)

            def decide(event: Event) -> None:
                confirm()
                if event.action == "refuse":
                    return settle(event)
                self._client.set_registered_model_tag(self.name, _PENDING, event.encode())
                self._client.set_registered_model_alias(self.name, CHAMPION, str(event.version))
                return settle()

            settle()
            yield decide
