"""Putting any failure into words that name its cause and its fix."""

import errno
from collections.abc import Iterator

from perdure.core.errors import PerdureError

_AGAIN = "then run the command again; finished work is kept."
_S3_LIBRARIES = ("botocore", "aiobotocore", "boto3", "s3fs")
_DATABASE_LIBRARIES = ("psycopg", "asyncpg")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def outage(error: BaseException) -> PerdureError | None:
    """The error for a full disk or a service that failed, if one lies behind `error`."""
    for link in _chain(error):
        library, line = type(link).__module__.partition(".")[0], str(link).partition("\n")[0]
        if getattr(link, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in line:
            where = getattr(link, "filename", None)
            return PerdureError(
                f"The disk is full{f' at {where}' if where else ''}. Free some space, {_AGAIN}"
            )
        if library in _S3_LIBRARIES:
            return PerdureError(
                f"S3 failed: {line}. Check the server, the bucket and your AWS credentials with "
                f"`perdure doctor`, {_AGAIN}"
            )
        if library in _DATABASE_LIBRARIES:
            return PerdureError(
                f"The database failed: {line}. Check it with `perdure doctor`, {_AGAIN}"
            )
    return None


def explain(error: Exception) -> PerdureError:
    if isinstance(error, PerdureError):
        return error
    if (known := outage(error)) is not None:
        return known
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        return PerdureError(
            f"{where}{error.strerror or error}. Check the path, its permissions and the disk."
        )
    return PerdureError(f"{type(error).__name__}: {error}. Run with PERDURE_DEBUG=1 to see where.")
