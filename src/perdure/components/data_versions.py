"""Writing out an earlier version of the data, from DVC's cache or any of its remotes."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from perdure.components.store import Store
from perdure.core.errors import PerdureError
from perdure.core.files import inside, replacing
from perdure.core.progress import map_threads


def restore_data(data_hash: str, folder: Path, stores: Sequence[Store]) -> None:
    """Each file comes from the first store that has it intact. DVC would not check that."""

    def fetch(digest: str, name: str) -> bytes:
        for store in stores:
            content = (store / f"files/md5/{digest[:2]}/{digest[2:]}").read()
            if content is not None and digest.startswith(hashlib.md5(content).hexdigest()):
                return content
        raise PerdureError(
            f"{name} of the data version {data_hash} is missing or damaged in "
            f"{' and '.join(store.url for store in stores)}. Restore DVC's remote from a backup."
        )

    def restore(entry: dict[str, str]) -> None:
        with replacing(inside(folder, entry["relpath"])) as scratch:
            scratch.write_bytes(fetch(entry["md5"], entry["relpath"]))

    map_threads(restore, json.loads(fetch(data_hash, "The list of files")), "Restoring data")
