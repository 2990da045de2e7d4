"""What every page is made from: a workspace, its registry, and the request's choice of runs."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse

from perdure.components.exam import Exam
from perdure.components.promotion import current_exam
from perdure.components.registry import Registry
from perdure.components.reports.comparison import MAX_RUNS
from perdure.components.reports.gallery import Gallery
from perdure.components.reports.pages import environment
from perdure.components.runs import find_run, list_runs
from perdure.components.tracking import Run
from perdure.components.workspace import Workspace
from perdure.core.errors import InputError
from perdure.ui.guard import Guard
from perdure.ui.tools import Tools


class Site:
    def __init__(self, workspace: Workspace, guard: Guard) -> None:
        self.workspace, self.guard, self.registry = workspace, guard, Registry(workspace)
        self.task, self.tools = workspace.settings()[0], Tools(self.registry.tracker)
        self.working = threading.RLock()
        """Held by whatever runs a model or changes something, so that one does at a time."""
        self._templates = environment(Path(__file__).parent / "templates")
        self._gallery: tuple[str, Gallery] | None = None

    def page(
        self, request: Request, template: str, status: int = 200, /, **context: Any
    ) -> HTMLResponse:
        known = self.guard.knows_host(request) and self.guard.is_logged_in(request)
        shared = {
            "task": self.task,
            "workspace": self.workspace.root.name,
            "form_key": self.guard.form_key,
        }
        content = self._templates.get_template(template).render(
            context | (shared if known else {}), path=request.url.path, query=request.query_params
        )
        return HTMLResponse(content, status)

    def listed(self, metrics: Sequence[str]) -> list[dict[str, Any]]:
        return list_runs(self.registry, metrics)

    def runs(self, request: Request) -> list[Run]:
        references = list(dict.fromkeys(request.query_params.getlist("run")))
        if not 1 <= len(references) <= MAX_RUNS:
            raise InputError(f"Pick between 1 and {MAX_RUNS} runs on the page Runs.")
        return [find_run(self.registry, reference) for reference in references]

    def gallery(self) -> Gallery:
        """Of the validation data as it was last versioned."""
        version = self.workspace.data_hash()
        if self._gallery is None or self._gallery[0] != version:
            with self.working, self.workspace.data_lock():
                self._gallery = version, Gallery(current_exam(self.workspace))
        return self._gallery[1]

    @property
    def exam(self) -> Exam:
        return self.gallery().exam
