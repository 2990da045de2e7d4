"""Locks that hold across machines, as Postgres advisory locks."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from perdure.core.errors import PerdureError
from perdure.core.progress import say


def with_driver(url: str, driver: str) -> str:
    """A `postgresql://` URL as SQLAlchemy takes it."""
    return f"postgresql+{driver}://{url.partition('://')[2]}"


def connect(url: str) -> Any:
    import psycopg

    # The variable also reaches the connections that MLflow makes.
    os.environ.setdefault("PGCONNECT_TIMEOUT", "10")
    try:
        return psycopg.connect(url, autocommit=True)
    except psycopg.Error as error:
        raise PerdureError(
            f"Cannot connect to {url}: {str(error).splitlines()[0]}. Check that Postgres is "
            "running, and that the password is in PGPASSWORD or ~/.pgpass."
        ) from None


@contextmanager
def advisory_lock(url: str, name: str, holder: str) -> Iterator[Callable[[], object]]:
    """Hold a lock that dies with its connection. The function given raises if it was lost."""
    key = [int.from_bytes(hashlib.sha256(f"perdure:{name}".encode()).digest()[:8], signed=True)]
    connection = connect(url)
    try:
        if not connection.execute("SELECT pg_try_advisory_lock(%s)", key).fetchone()[0]:
            say(f"Waiting for {holder} to finish.")
            connection.execute("SELECT pg_advisory_lock(%s)", key)
        yield lambda: connection.execute("SELECT 1")
    finally:
        connection.close()
