"""Files under a folder or an S3 prefix, behind one interface. Every write is whole or absent."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from perdure.core.files import replacing

S3 = "s3://"


@dataclass(frozen=True)
class Store:
    url: str
    """A folder, a `file://` URL or an `s3://` URL."""
    endpoint: str | None = None

    def __truediv__(self, name: str) -> "Store":
        return replace(self, url=f"{self.url.rstrip('/')}/{name}")

    @property
    def local(self) -> Path | None:
        if self.url.startswith("file://"):
            return Path(url2pathname(urlsplit(self.url).path))
        return None if self.url.startswith(S3) else Path(self.url)

    @property
    def path(self) -> str:
        """Where this is on `filesystem`."""
        return str(self.local or self.url.removeprefix(S3).rstrip("/"))

    @property
    def filesystem(self) -> Any:
        import fsspec

        if self.local:
            return fsspec.filesystem("file")
        # s3fs retries by itself, on top of botocore's attempts.
        patience = {"connect_timeout": 10, "retries": {"total_max_attempts": 2}}
        return fsspec.filesystem(
            "s3", endpoint_url=self.endpoint, use_listings_cache=False, config_kwargs=patience
        )

    def read(self) -> bytes | None:
        """This file's content, or None if there is no such file."""
        with suppress(FileNotFoundError):
            return bytes(self.filesystem.cat_file(self.path))
        return None

    def write(self, content: bytes) -> None:
        if self.local is None:
            self.filesystem.pipe_file(self.path, content)
        else:
            with replacing(self.local) as scratch:
                scratch.write_bytes(content)

    def listing(self) -> dict[str, dict[str, Any]]:
        """Each file below this folder, with what the file system says of it."""
        found = self.filesystem.find(self.path, detail=True)
        return {
            path.removeprefix(f"{self.path}/"): details
            for path, details in sorted(found.items())
            if path.startswith(f"{self.path}/") and not path.endswith("/")
        }

    def remove(self) -> None:
        """Delete this file or folder, if it is there."""
        with suppress(FileNotFoundError):
            self.filesystem.rm(self.path, recursive=True)

    def put(self, source: Path) -> None:
        """Make this a copy of a file, or add a folder's files to it."""
        if source.is_dir():
            for file in sorted(path for path in source.rglob("*") if path.is_file()):
                (self / file.relative_to(source).as_posix()).put(file)
        elif self.local is None:
            self.filesystem.put_file(str(source), self.path)
        else:
            with replacing(self.local) as scratch:
                shutil.copyfile(source, scratch)

    def get(self, target: Path) -> None:
        """Copy this file out."""
        with replacing(target) as scratch:
            self.filesystem.get_file(self.path, str(scratch))

    def get_folder(self, target: Path, names: Iterable[str] | None = None) -> None:
        for name in self.listing() if names is None else names:
            (self / name).get(target / name)
