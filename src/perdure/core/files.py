"""Writing files so that a crash leaves the old content or the new; digests; locks."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISREG
from typing import Any

from filelock import FileLock, Timeout

from perdure.core.errors import BusyError, InputError
from perdure.core.progress import say

Stamp = list[int]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, document: Any, indent: int | None = 1) -> None:
    write_text(path, json.dumps(document, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}. Restore it or make it again.") from error


def read_cached_json(path: Path) -> dict[str, Any]:
    """A mapping that only saves work, and so is empty if its file is missing or damaged."""
    with suppress(FileNotFoundError, InputError):
        return dict(read_json(path))
    return {}


def inside(folder: Path, name: str) -> Path:
    """The path of a file whose name came from elsewhere."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"The file name '{name}' leads outside its folder. Rename the file.")
    return folder / name


def stamp(path: Path | str) -> Stamp | None:
    """Changes with a file's content, and is None where there is no file.

    Unlike mtime, ctime cannot be set back by a copying tool.
    """
    try:
        status = os.stat(path)  # noqa: PTH116  (A Path costs more to make than this call.)
    except (OSError, ValueError):
        return None
    times = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return times if S_ISREG(status.st_mode) else None


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def value_digest(value: Any) -> str:
    """A digest of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is already there and not empty. Choose another folder.")


@contextmanager
def locked(path: Path, holder: str, *, wait: bool = True) -> Iterator[None]:
    """Hold a lock that dies with its process. `holder` says what the user is waiting for."""
    lock = FileLock(path, is_singleton=True)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        if not wait:
            raise BusyError(f"{holder.capitalize()} is still going. Try again later.") from None
        say(f"Waiting for {holder} to finish.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    with suppress(Timeout), FileLock(path, timeout=0.02):
        return False
    return True
