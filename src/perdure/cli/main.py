"""The entry point: runs a command, and turns its result or failure into output and a status."""

import gc
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from perdure.cli.parser import parse_arguments
from perdure.cli.result import Result
from perdure.components.faults import explain
from perdure.core.errors import ERROR_FILE

_INTERRUPTED = 130


def run() -> int:
    """`main`, for a process that does nothing else."""
    # Collecting the millions of objects that torch and MLflow make on import, and again on exit,
    # would take a quarter of a short command's time.
    gc.set_threshold(100_000, 20, 100)
    try:
        return main()
    finally:
        # Triton, which training imports where it is installed, would report its objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()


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
        # The flow made room in this file, which a full disk would otherwise not give.
        with Path(os.environ[ERROR_FILE]).open("r+") as file:
            file.write(json.dumps(failure))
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
        failure = explain(error)
        return Result.failure(str(failure), failure.exit_status)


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
