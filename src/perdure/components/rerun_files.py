"""Writing a Rerun recording to a file. No viewer is started, and nothing is sent anywhere."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from perdure.core.errors import InputError


def require_rerun() -> Any:
    try:
        return import_module("rerun")
    except ImportError as error:
        raise InputError("--rerun needs Rerun. Install it: pip install rerun-sdk") from error


@contextmanager
def rerun_file(path: Path) -> Iterator[tuple[Any, Any]]:
    """Gives Rerun's module and a stream into the file."""
    rr = require_rerun()
    stream = rr.RecordingStream("perdure")
    stream.save(path)
    try:
        yield rr, stream
    finally:
        stream.flush()
        stream.disconnect()
