"""Deciding whether an unattended run may take what is in the source."""

from perdure.components import validation
from perdure.components.mirror import Mirror
from perdure.components.plan import plan
from perdure.components.settings import EXTRA
from perdure.components.workspace import Workspace
from perdure.core.errors import BusyError


def admit(workspace: Workspace, overrides: list[str]) -> Mirror | None:
    """The source as it may be versioned, or None if a retraining would do nothing."""
    task, settings = workspace.settings(overrides)
    # This comes first, so that it notices any change from here on.
    mirror = Mirror(workspace, settings)
    steps = plan(workspace, overrides)
    if not any(steps.values()):
        return None
    if steps["version"]:
        if mirror.quiet_seconds() < settings.run.settle_seconds:
            raise BusyError("Files are still arriving in the source.")
        # A copy that stalled is at rest too, so nothing is versioned before it has been checked.
        dataset, extra = mirror.datasets[""], mirror.datasets.get(EXTRA)
        try:
            whole = dataset if extra is None else task.mix(dataset, extra)
            validation.require_valid(workspace, task, settings, whole)
        finally:
            mirror.require_unchanged()
    return mirror
