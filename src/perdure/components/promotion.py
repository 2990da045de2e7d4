"""Registering a workspace's latest model, and taking it through the gate."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from perdure.components.bundle import Bundle
from perdure.components.gate import judge
from perdure.components.registry import Registry, Version
from perdure.components.settings import Settings
from perdure.components.task import AnyTask
from perdure.components.workspace import Workspace
from perdure.core.files import file_digest, read_json, value_digest, write_json
from perdure.core.progress import say
from perdure.metrics import Scores


@dataclass(frozen=True)
class Outcome:
    version: Version
    champion: int | None
    """After the gate."""
    judged: bool
    """False if this version had already been judged, on this data and by this policy."""
    promoted: bool


class Promotion:
    def __init__(self, workspace: Workspace, task: AnyTask, settings: Settings) -> None:
        self._workspace, self._task, self._settings = workspace, task, settings
        self._registry = Registry(workspace)
        self._bundle = Bundle.open(workspace.artifacts / "model")
        # Scores depend on the validation data and on the code; a verdict also on the policy.
        validation = file_digest(workspace.artifacts / "val.json")
        self._exam = value_digest([validation, task.code_digests()["evaluate"]])[:16]
        self._trial = value_digest([self._exam, settings.gate.model_dump(mode="json")])[:16]

    def reason(self) -> str | None:
        """Why the gate would run, if it would."""
        version = self._registry.find(self._bundle)
        return "the model is not registered yet" if version is None else self._reason(version)

    def _reason(self, version: Version) -> str | None:
        is_champion = self._registry.aliases().get("champion") == version.number
        if is_champion or version.tags.get("trial") == self._trial:
            return None
        return f"version {version.number} has not been judged by this policy on this data"

    def run(self) -> Outcome:
        with self._registry.promotion_lock():
            version = self._registry.register(self._bundle)
            self._record_evaluation(version)
            champion = self._registry.champion()
            reigning = None if champion is None else champion.number
            if self._reason(version) is None:
                return Outcome(version, reigning, judged=False, promoted=False)
            verdict = self._judge(version, champion)
            name = f"gate/{verdict['time'].replace(':', '')}.json"
            version.run.log_json(name, verdict)
            write_json(self._workspace.reports / "gate.json", verdict)
            passed = verdict["passed"]
            self._registry.tag(version, verdict=name, gate="passed" if passed else "refused")
            if passed:
                self._registry.crown(version)
            # Last, so that a run killed before this point is judged again.
            self._registry.tag(version, trial=self._trial)
            return Outcome(version, version.number if passed else reigning, True, passed)

    def _record_evaluation(self, version: Version) -> None:
        artifacts = self._workspace.artifacts
        evaluation = value_digest([self._exam, file_digest(artifacts / "metrics.json")])[:16]
        if version.tags.get("evaluation") != evaluation:
            report = read_json(artifacts / "metrics.json")
            version.run.log_json(f"scores/{self._exam}.json", read_json(artifacts / "scores.json"))
            version.run.log_json("metrics.json", report)
            version.run.log_metrics(dict(_numbers(report)))
            version.run.log_path(self._workspace.root / "dvc.lock")
            data_hash = self._workspace.data_hash()
            self._registry.tag(version, evaluation_data_hash=data_hash, evaluation=evaluation)

    def _scores(self, version: Version) -> Scores:
        """A version's scores on the current validation data."""
        name = f"scores/{self._exam}.json"
        if (document := version.run.read_json(name)) is not None:
            return self._task.read_scores(document)
        say(f"Scoring version {version.number} on the current validation data.")
        dataset = self._workspace.dataset(self._task, self._settings)
        scores = self._task.score_model(version.bundle(), dataset, "val", self._workspace.cache)
        version.run.log_json(name, scores.to_json())
        return scores

    def _judge(self, challenger: Version, champion: Version | None) -> dict[str, Any]:
        held_out = read_json(self._workspace.artifacts / "val.json")["fingerprints"]
        leaks = {
            f"Version {v.number}": self._task.shared_data(v.bundle().trained_on(), held_out)
            for v in (challenger, champion)
            if v is not None
        }
        rival = None if champion is None else self._scores(champion)
        checks = judge(self._settings.gate, self._scores(challenger), rival, leaks)
        return {
            "passed": all(check.passed for check in checks),
            "challenger": challenger.number,
            "champion": None if champion is None else champion.number,
            "checks": [asdict(check) for check in checks],
            "policy": self._settings.gate.model_dump(mode="json"),
            "data_hash": self._workspace.data_hash(),
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        }


def _numbers(report: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in report.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{key}/")
        elif isinstance(value, list):
            yield from zip((f"{prefix}{key}/low", f"{prefix}{key}/high"), value, strict=True)
        elif value is not None:
            yield f"{prefix}{key}", value
