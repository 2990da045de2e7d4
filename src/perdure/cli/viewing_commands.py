"""The commands for looking at results: the web app, and reports as single files."""

from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from perdure.cli.result import Result
from perdure.components.workspace import Workspace
from perdure.core.errors import InputError
from perdure.core.files import write_text


def ui(arguments: Namespace) -> Result:
    workspace = Workspace.current()
    from perdure.ui.app import serve

    serve(workspace, arguments.host, arguments.port)
    return Result({"ok": True}, "Stopped.")


def report(arguments: Namespace) -> Result:
    from perdure.components.promotion import current_exam
    from perdure.components.registry import Registry
    from perdure.components.reports.saving import report_result, report_runs
    from perdure.components.runs import find_run

    subjects, out = arguments.subjects, arguments.out
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out} is not the name of an HTML file. End it with .html.")
    if len(subjects) == 1 and Path(subjects[0]).is_dir():
        page = report_result(Path(subjects[0]))
    else:
        workspace = Workspace.current()
        registry = Registry(workspace)
        runs = [find_run(registry, subject) for subject in subjects]
        with nullcontext() if arguments.no_scene else workspace.data_lock():
            exam = None if arguments.no_scene else current_exam(workspace)
            page = report_runs(registry, workspace.settings()[0], runs, exam)
    write_text(out, page)
    return Result({"report": str(out)}, f"Wrote {out}.")
