"""Where a dataset comes from: a folder, or an S3 prefix of which a copy is kept."""

import os
from pathlib import Path

from perdure.components.store import S3, Store
from perdure.core.errors import InputError
from perdure.core.files import inside, locked, read_cached_json, value_digest, write_json
from perdure.core.progress import map_threads


def fetch_source(location: str, root: Path, internal: Path, endpoint: str | None) -> Path:
    """The dataset at `location`, which may be relative to `root`, as a local path."""
    if not location.startswith(S3):
        return Path(os.path.normpath(root / Path(location).expanduser()))
    store = Store(location, endpoint)
    folder = internal / "sources" / value_digest(location.rstrip("/"))[:16]
    record = folder.with_suffix(".json")
    with locked(folder.with_suffix(".lock"), f"another download from {location}"):
        tags = {name: details["ETag"] for name, details in store.listing().items()}
        if not tags:
            raise InputError(f"{location} holds no files. Check the bucket and the prefix.")
        held = read_cached_json(record)
        files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
        for name in files.keys() - tags.keys():
            files[name].unlink()

        def download(name: str) -> None:
            (store / name).get(inside(folder, name))
            held[name] = tags[name]

        try:
            stale = [name for name in tags if held.get(name) != tags[name] or name not in files]
            map_threads(download, stale, "Downloading data")
        finally:
            write_json(record, held, indent=None)
    return folder
