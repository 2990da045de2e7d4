"""The validation scenes, ordered by where a model lost, and their views for the browser."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

import numpy as np
from safetensors.numpy import save

from perdure.components.exam import Exam
from perdure.components.provenance import code_version
from perdure.components.task import View
from perdure.components.tracking import Run
from perdure.core.errors import InputError
from perdure.core.files import replacing, value_digest

_KEPT = 200


def pack(view: View) -> bytes:
    arrays = {name: np.ascontiguousarray(array) for name, array in view.arrays.items()}
    return save(
        arrays or {"": np.zeros(1, "u1")}, {"document": json.dumps(view.document, allow_nan=False)}
    )


def view_url(item: str, run: Run | None) -> str:
    return f"/view?{urlencode({'item': item} | ({'run': run.id} if run else {}))}"


class Gallery:
    def __init__(self, exam: Exam) -> None:
        self.exam = exam

    @cached_property
    def items(self) -> dict[str, list[str]]:
        return self.exam.task.items(self.exam.dataset, self.exam.split)

    def ranking(self, runs: Sequence[Run]) -> list[dict[str, Any]] | None:
        """The worst loss of the last run against the first comes first, or for one run its worst
        score. None unless all were scored on this data."""
        documents = [run.read_json(f"scores/{self.exam.id}.json") for run in runs]
        if None in documents:
            return None
        scores, metric = (
            list(map(self.exam.task.read_scores, documents)),
            self.exam.settings.gate.metric,
        )
        scenes = scores[0].scenes
        values = np.array(
            [
                np.concatenate(
                    [
                        own.measure(np.eye(len(scenes), min(256, len(scenes) - start), -start))[
                            metric,
                        ]
                        for start in range(0, len(scenes), 256)
                    ]
                )
                for own in scores
            ]
        )
        gains = values[-1] - values[0] * (len(runs) > 1)
        return [
            {
                "scene": scenes[row],
                "names": self.items.get(scenes[row], []),
                "scores": [None if np.isnan(v) else v for v in values[:, row].tolist()],
                "gain": None if np.isnan(gains[row]) else float(gains[row]),
            }
            for row in np.argsort(gains, kind="stable").tolist()
        ]

    def view(self, item: str, run: Run | None) -> bytes:
        """The truth, or what a run's model makes of an item. The latest views are kept on disk."""
        exam = self.exam
        if not any(item in names for names in self.items.values()):
            raise InputError(f"The validation data has no '{item}'. Choose one from the list.")
        folder = exam.workspace.internal / "views"
        path = folder / value_digest(
            [exam.id, exam.workspace.data_hash(), code_version(), item, run and run.id]
        )
        with suppress(FileNotFoundError):
            return path.read_bytes()
        content = pack(
            exam.task.show(
                exam.dataset, exam.split, item, run.bundle() if run else None, exam.workspace.cache
            )
        )
        with suppress(FileNotFoundError):
            for old in sorted(folder.glob("[!.]*"), key=lambda p: -p.stat().st_mtime)[_KEPT:]:
                old.unlink()
        with replacing(path) as scratch:
            scratch.write_bytes(content)
        return content
