"""Changing the champion: through the gate, by force, or back again."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from perdure.components import validation
from perdure.components.bundle import Bundle
from perdure.components.cost import measure_cost
from perdure.components.exam import Exam
from perdure.components.gate import judge, within_limits
from perdure.components.history import MAX_REASON, Event, line_of_champions, now
from perdure.components.registry import CHAMPION, SELECTED, Registry, Version
from perdure.components.settings import Settings
from perdure.components.task import AnyTask
from perdure.components.workspace import Workspace
from perdure.core.errors import InputError
from perdure.core.files import read_json, value_digest, write_json

_OPTIMISTIC = (
    "This model was picked on the validation split, so this estimate is optimistic. Add a "
    "labelled test split for a fair one."
)


@dataclass(frozen=True)
class Outcome:
    version: Version
    champion: int | None
    """After the decision."""
    judged: bool
    """False if there was nothing to decide."""
    promoted: bool

    def to_json(self) -> dict[str, Any]:
        return {
            "run_id": self.version.run.id,
            "version": self.version.number,
            "promoted": self.promoted,
            "judged": self.judged,
            "champion": self.champion,
            "metrics": self.version.metrics(),
            "verdict": self.version.verdict(),
        }


class Gatekeeper:
    """Judges versions on a workspace's versioned data, which must not change meanwhile."""

    def __init__(self, registry: Registry, exam: Exam, via: str) -> None:
        self._registry, self._validation, self._via = registry, exam, via
        self._policy = exam.settings.gate
        self._trial = value_digest([exam.id, self._policy.model_dump(mode="json")])[:16]

    def reason(self, version: Version) -> str | None:
        """Why a retraining that gives this version would put it to the gate, if it would."""
        events = self._registry.history()
        is_champion = bool(events) and events[-1].champion == version.number
        withdrawn = any(e.action == "rollback" and e.previous == version.number for e in events)
        if is_champion or withdrawn or version.tags.get("trial") == self._trial:
            return None
        return f"version {version.number} has not been judged by this policy on this data"

    def run(
        self, version: Version, *, again: bool, reason: str | None = None, selected: bool = False
    ) -> Outcome:
        """Judge a version, and promote it if it passes. `again` does so even if it was judged.

        `selected` marks it, for good, as picked from among others on the validation split.
        """
        if selected:
            self._registry.tag(version, {SELECTED: "val"})
        with self._registry.deciding() as decide:
            champion = self._registry.champion()
            reigning = None if champion is None else champion.number
            if reigning == version.number or not (again or self.reason(version)):
                return Outcome(version, reigning, judged=False, promoted=False)
            verdict = self._judge(version, champion)
            name, passed = f"gate/{verdict['time'].replace(':', '')}.json", verdict["passed"]
            version.run.log_json(name, verdict)
            write_json(self._validation.workspace.reports / "gate.json", verdict)
            self._registry.tag(
                version, {"verdict": name, "gate": "passed" if passed else "refused"}
            )
            checks = [check["reason"] for check in verdict["checks"] if check["passed"] == passed]
            why = " ".join([reason, *checks] if reason else checks)
            decide(
                Event("promote" if passed else "refuse", version.number, reigning, why, self._via)
            )
            # Last, so that a run killed before this point is judged again.
            self._registry.tag(version, {"trial": self._trial})
            return Outcome(version, version.number if passed else reigning, True, passed)

    @cached_property
    def _test(self) -> Exam | None:
        exam = self._validation
        if not exam.task.is_labelled(exam.dataset, "test"):
            return None
        return Exam.prepare(exam.workspace, exam.task, exam.settings, "test")

    def _judge(self, challenger: Version, champion: Version | None) -> dict[str, Any]:
        selected = SELECTED in challenger.tags
        exam = (self._test if selected else None) or self._validation
        bundle, held_out = challenger.bundle().verified(), exam.manifest.fingerprints
        models = [version for version in (challenger, champion) if version is not None]
        leaks = {
            f"Version {v.number}": exam.task.shared_data(v.bundle().trained_on(), held_out)
            for v in models
        }
        scores = [exam.scores(version.run, f"version {version.number}") for version in models]
        checks = judge(self._policy, scores[0], scores[1] if champion else None, leaks)
        if self._policy.max_seconds or self._policy.max_gigabytes:
            cost = measure_cost(bundle, exam.dataset, exam.split, exam.workspace.cache)
            checks += within_limits(self._policy, cost)
        optimistic = selected and exam.split == "val"
        return {
            "passed": all(check.passed for check in checks),
            "challenger": challenger.number,
            "champion": None if champion is None else champion.number,
            "checks": [asdict(check) for check in checks],
            "split": exam.split,
            "optimistic": optimistic,
            "notes": [_OPTIMISTIC] * optimistic,
            "policy": self._policy.model_dump(mode="json"),
            "data_hash": exam.workspace.data_hash(),
            "time": now(),
        }


def latest_exam(workspace: Workspace, task: AnyTask, settings: Settings) -> Exam:
    """The validation split as the pipeline last prepared it."""
    return Exam(workspace, task, settings, "val", workspace.manifest("val"))


def current_exam(workspace: Workspace) -> Exam:
    """The validation split of the data as last versioned. Call this under the data lock."""
    task, settings = workspace.settings()
    # The pipeline describes a split only after the data has passed its checks.
    exam = Exam.prepare(workspace, task, settings, "val")
    described = (workspace.artifacts / "val.json").exists()
    if not described or latest_exam(workspace, task, settings).id != exam.id:
        validation.require_valid(workspace, task, settings, exam.dataset)
    return exam


def gate_latest(registry: Registry, exam: Exam, via: str) -> Outcome:
    """Register the model that the pipeline last made, and judge it unless that was done."""
    workspace = exam.workspace
    version = registry.register(Bundle.open(workspace.artifacts / "model"))
    outputs = [read_json(workspace.artifacts / f"{name}.json") for name in ("scores", "metrics")]
    exam.record(version.run, *outputs)
    if (version.run.artifacts / "dvc.lock").read() is None:
        version.run.log_path(workspace.root / "dvc.lock")
    return Gatekeeper(registry, exam, via).run(version, again=False)


def promote(workspace: Workspace, reference: str, via: str, reason: str | None = None) -> Outcome:
    """Put any version to the gate, on the data as last versioned."""
    registry = Registry(workspace)
    version = registry.get(reference)
    _check_reason(reason)
    with workspace.data_lock():
        gatekeeper = Gatekeeper(registry, current_exam(workspace), via)
        return gatekeeper.run(version, again=True, reason=reason)


def force(workspace: Workspace, reference: str, via: str, reason: str | None) -> Outcome:
    """Make a version the champion without the gate."""
    if not (reason or "").strip():
        raise InputError('Forcing a promotion needs a reason. Add --reason "why".')
    registry = Registry(workspace)
    version = registry.get(reference)
    version.bundle().verified()
    with registry.deciding() as decide:
        reigning = registry.aliases().get(CHAMPION)
        if reigning != version.number:
            decide(Event("force", version.number, reigning, _check_reason(reason), via))
    return Outcome(version, version.number, False, reigning != version.number)


def earlier_champion(registry: Registry) -> int | None:
    """The version that a rollback would restore."""
    present = {version.number for version in registry.versions()} - {
        registry.aliases().get(CHAMPION)
    }
    return next((n for n in reversed(line_of_champions(registry.history())) if n in present), None)


def rollback(workspace: Workspace, via: str, reason: str | None = None) -> Event:
    """Give the alias back to the champion before this one."""
    registry = Registry(workspace)
    with registry.deciding() as decide:
        reigning = registry.aliases().get(CHAMPION)
        if (earlier := earlier_champion(registry)) is None:
            raise InputError(
                "There is no earlier champion to go back to. Choose a version with "
                "`perdure promote VERSION --force --reason ...`."
            )
        registry.get(str(earlier)).bundle().verified()
        decide(event := Event("rollback", earlier, reigning, _check_reason(reason), via))
    return event


def _check_reason(reason: str | None) -> str:
    if len(reason or "") > MAX_REASON:
        raise InputError(f"The reason is over the limit of {MAX_REASON} characters. Shorten it.")
    return reason or ""
