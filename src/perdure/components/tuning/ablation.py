"""One run of a grid, from its design to its stored result."""

import json
from typing import Any

from perdure.components.exam import Exam
from perdure.components.registry import Registry
from perdure.components.reports.saving import GRID_RESULT, REPORT, report_grid
from perdure.components.tuning.grid import Design
from perdure.components.tuning.results import conclude
from perdure.components.tuning.tables import table_files
from perdure.components.tuning.trials import Trials
from perdure.core.files import value_digest, write_text


def run_grid(design: Design, exam: Exam, registry: Registry) -> dict[str, Any]:
    """The parent run holds the result. A grid that was cut off keeps its parent."""
    registry.tracker.close_abandoned()
    key = value_digest([[t.settings.model_dump(mode="json") for t in design.trials], exam.id])
    tags = {"kind": "ablation", "data_hash": exam.workspace.data_hash()}
    parent = registry.tracker.start(key[:32], tags, name=design.name)
    with parent.running():
        trials = Trials(design, exam, registry, parent)
        trials.run()
        result = {"run_id": parent.id} | conclude(design, trials.attempts, exam)
        folder = exam.workspace.reports / "ablations" / design.name
        files = table_files(result) | {
            GRID_RESULT: json.dumps(result, indent=1, allow_nan=False),
            REPORT: report_grid(result),
        }
        for stale in folder.glob("effects.*"):
            stale.unlink()
        for name, text in files.items():
            write_text(folder / name, text)
            parent.log_path(folder / name)
    if result["winner"] is None:
        parent.end("FAILED", "No trial finished.")
    return result | {"report": str(folder)}
