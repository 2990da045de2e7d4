"""Failures that a user can act on. The CLI prints them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

ERROR_FILE = "PERDURE_ERROR_FILE"
"""The variable that names where a stage's process leaves its error for the flow to raise."""


class PerdureError(Exception):
    """A run failed. The message names what failed, why, and what to do."""

    exit_status = 1


class InputError(PerdureError, ValueError):
    """Bad usage or bad data."""

    exit_status = 2


class BusyError(PerdureError):
    """Another process holds what this one needs."""


@contextmanager
def blaming(origin: object) -> Iterator[None]:
    """Put a file's or a scene's name before any `InputError` from code that does not know it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error
