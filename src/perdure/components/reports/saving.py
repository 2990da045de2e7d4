"""A comparison, a grid or a prediction as one HTML file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from perdure.components.exam import Exam
from perdure.components.registry import Registry
from perdure.components.reports.comparison import comparison_page, grid_page
from perdure.components.reports.gallery import Gallery, pack, view_url
from perdure.components.reports.pages import standalone
from perdure.components.task import AnyTask, all_tasks
from perdure.components.tracking import Run
from perdure.core.errors import InputError

REPORT, GRID_RESULT = "report.html", "ablation.json"


def report_grid(result: Mapping[str, Any]) -> str:
    return standalone("grid.html", grid_page(result))


def report_runs(
    registry: Registry, task: AnyTask, runs: Sequence[Run], exam: Exam | None = None
) -> str:
    """With `exam`, the scene in which the last run lost most is included, with its data."""
    if len(runs) == 1 and (result := runs[0].read_json(GRID_RESULT)) is not None:
        return report_grid(result)
    page, views = comparison_page(registry, task, runs), {}
    shown = [0, len(runs) - 1][: len(runs)]
    if exam is not None and (
        ranking := (gallery := Gallery(exam)).ranking([runs[i] for i in shown])
    ):
        item = ranking[0]["names"][0]
        sources = [("Ground truth", None), *((page["runs"][i]["title"], runs[i]) for i in shown)]
        views = {view_url(item, run): gallery.view(item, run) for _, run in sources}
        panels = [{"title": title, "url": view_url(item, run)} for title, run in sources]
        page |= {"item": item, "viewer": task.viewer, "panels": panels}
    return standalone("compare.html", page, views)


def report_result(folder: Path) -> str:
    for task in all_tasks().values():
        if (view := task.show_result(folder)) is not None:
            page = {
                "title": folder.resolve().name,
                "viewer": task.viewer,
                "panels": [{"title": "Prediction", "url": "/result"}],
            }
            return standalone("result.html", page, {"/result": pack(view)})
    raise InputError(f"{folder} was not written by `perdure predict` for scans. Give its --out.")
