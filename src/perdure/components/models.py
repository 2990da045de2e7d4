"""Finding the model that a user names, and exporting it."""

from pathlib import Path

from perdure.components.bundle import Bundle
from perdure.components.store import Store
from perdure.components.task import AnyTask
from perdure.components.workspace import Workspace
from perdure.core.errors import InputError
from perdure.core.files import require_empty


def find_model(reference: str, workspace: Workspace | None) -> Bundle:
    """An alias or a version of the workspace, or an exported folder, which needs no MLflow."""
    folder = Path(reference).expanduser()
    is_name = workspace is not None and (reference == "champion" or reference.isdecimal())
    if folder.is_dir() and not is_name:
        return Bundle.open(folder)
    if workspace is None:
        raise InputError(
            f"'{reference}' is not a folder, and {Path.cwd()} is not a workspace. Run this in a "
            "workspace, or give a folder from `perdure export`."
        )
    from perdure.components.registry import Registry

    return Registry(workspace).get(reference).bundle()


def export_model(bundle: Bundle, folder: Path) -> None:
    require_empty(folder)
    for path in bundle.verified().files():
        Store(str(folder / path.name)).put(path)


def require_task(bundle: Bundle, task: AnyTask) -> None:
    if type(bundle.task) is not type(task):
        raise InputError(
            f"{bundle.folder} is a {bundle.settings.task} model, and this data is for another "
            f"task. Give it {bundle.task.dataset_hint}."
        )
