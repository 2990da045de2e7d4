"""The entry point: runs a command, and turns its result or failure into output and a status."""

import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from perdure.cli.parser import parse_arguments
from perdure.cli.result import Result
from perdure.core.errors import ERROR_FILE, PerdureError

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    result = _run(argv)
    if "--json" in argv:
        print(json.dumps(result.document, indent=1, allow_nan=False))
    elif result.text:
        print(result.text)
    if result.error is None:
        return result.status
    if ERROR_FILE in os.environ:
        failure = {"status": result.status, "message": result.error}
        Path(os.environ[ERROR_FILE]).write_text(json.dumps(failure))
    else:
        print(f"Error: {result.error}", file=sys.stderr)
    return result.status


def _run(argv: Sequence[str]) -> Result:
    try:
        arguments = parse_arguments(argv)
        # Unwinding on SIGTERM stops the embedded server and marks the MLflow run as killed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with _output_to_stderr():
            from perdure.cli.commands import COMMANDS

            return COMMANDS[arguments.command](arguments)
    except KeyboardInterrupt:
        return Result.failure("Interrupted. Run the command again to carry on.", _INTERRUPTED)
    except Exception as error:
        if os.environ.get("PERDURE_DEBUG"):
            raise
        if isinstance(error, PerdureError):
            return Result.failure(str(error), error.exit_status)
        if isinstance(error, OSError):
            where = f"{error.filename}: " if error.filename else ""
            cause = error.strerror or error
            return Result.failure(
                f"{where}{cause}. Check the path, its permissions and the disk.", 1
            )
        return Result.failure(
            f"{type(error).__name__}: {error}. Run with PERDURE_DEBUG=1 to see where.", 1
        )


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Keep standard output for the result, whatever libraries and child processes print."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
