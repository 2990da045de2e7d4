"""Prepared scans on disk, named by their content, so that each is prepared once."""

import zipfile
from pathlib import Path

import numpy as np

from perdure.components.provenance import source_digest
from perdure.components.scans.dataset import ScanDataset
from perdure.components.scans.prepare import PrepareConfig, Prepared, prepare_scan
from perdure.core.errors import blaming
from perdure.core.files import file_digest, replacing, value_digest
from perdure.core.records import Cloud

PREPARATION_CODE = (
    "components/scans/ply.py",
    "components/scans/prepare.py",
    "core/geometry.py",
    "core/records.py",
    "core/superpoints.py",
    "core/voxels.py",
)


class PreparedScans:
    """A dataset's scans, prepared on first use. Without a folder nothing is kept."""

    def __init__(self, dataset: ScanDataset, config: PrepareConfig, folder: Path | None) -> None:
        self.dataset, self.config = dataset, config
        recipe = value_digest([config.model_dump(mode="json"), source_digest(PREPARATION_CODE)])
        self._folder = None if folder is None else folder / recipe[:16]
        self._entries: dict[str, Path] = {}

    def entry(self, scan: str) -> Path | None:
        if self._folder is not None and scan not in self._entries:
            self._entries[scan] = self._folder / f"{file_digest(self.dataset.root / scan)}.npz"
        return self._entries.get(scan)

    def ensure(self, scan: str) -> bool:
        """Prepare a scan unless it is in the cache, and say whether that took any work."""
        entry = self.entry(scan)
        if entry is not None and entry.exists():
            return False
        self.load(scan)
        return True

    def load(self, scan: str) -> Prepared:
        entry = self.entry(scan)
        if entry is not None:
            try:
                with entry.open("rb") as file, np.load(file) as stored:
                    arrays = dict(stored)
                whole = {name: arrays.pop(f"scan_{name}") for name in _OF_THE_SCAN}
                return Prepared(Cloud(**arrays), **whole)
            except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError):
                pass  # Missing or damaged, which the archive's checksums tell: make it again.
        content = self.dataset.read(scan)
        with blaming(self.dataset.root / scan):
            prepared = prepare_scan(content, self.config)
        if entry is not None:
            whole = {f"scan_{name}": getattr(prepared, name) for name in _OF_THE_SCAN}
            with replacing(entry) as scratch:
                np.savez(scratch, **vars(prepared.cloud), **whole)
        return prepared


_OF_THE_SCAN = ("origin", "superpoints", "objects")
