"""Real models of graded quality, made by adding noise to a trained one, and races between them."""

import subprocess
import sys

import torch
from safetensors.torch import save

from perdure.components.bundle import Bundle
from perdure.components.exam import Exam
from perdure.components.gate import judge
from perdure.components.registry import Registry
from perdure.components.workspace import Workspace


def add_versions(root, trained, noises, tags=None):
    """Register and score a copy of the trained model for each amount of noise."""
    workspace, source = Workspace(root), Bundle.open(trained[0] / "artifacts" / "model")
    registry, exam = Registry(workspace), Exam.prepare(workspace, *workspace.settings(), "val")
    torch.manual_seed(0)
    for index, noise in enumerate(noises):
        weights = {
            name: value + noise * value.std() * torch.randn_like(value) if value.ndim > 1 else value
            for name, value in source.weights().items()
        }
        run = registry.tracker.start(f"noisy{index}", tags or {}, source.card)
        with run.running():
            card = source.card.model_copy(update={"run_id": run.id})
            Bundle.write(root / "noisy", card, save(weights), source.trained_on())
            run.log_model(Bundle.open(root / "noisy"))
        scores = exam.scores(run, "a noisy model")
        exam.record(run, scores.to_json(), exam.report(scores))
        registry.register(run.bundle())
    return registry, exam


def race(roots, versions, registry, exam):
    """Promote all at once, and check that the history is that of doing so one by one."""
    before = len(registry.history())
    promoters = {
        version: subprocess.Popen(
            [sys.executable, "-m", "perdure", "promote", str(version)],
            cwd=roots[index % len(roots)],
        )
        for index, version in enumerate(versions)
    }
    statuses = {version: process.wait() for version, process in promoters.items()}
    history = registry.history()
    events, champion = history[before:], history[before - 1].champion if before else None
    assert sorted(event.version for event in events) == sorted(versions)
    for event in events:
        scores = [
            n and exam.scores(registry.get(str(n)).run, "") for n in (event.version, champion)
        ]
        passes = all(check.passed for check in judge(exam.settings.gate, *scores, {}))
        assert (event.previous, event.action) == (champion, "promote" if passes else "refuse")
        assert statuses[event.version] == (0 if passes else 3)
        champion = event.champion
    assert registry.champion().number == champion
    return champion
