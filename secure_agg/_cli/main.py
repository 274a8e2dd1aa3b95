"""Gathers the commands, and turns errors into one line and an exit status."""

import contextlib
import gc
import importlib.metadata
import io
import os
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

from secure_agg._cli import (
    aggregator,
    check,
    collect,
    display,
    executor_service,
    flags,
    inspect,
    join,
    keygen,
    log,
    release,
    result,
    roster,
    serve,
    simulate,
    study,
    submit,
    sum,
    terms,
)
from secure_agg._model_files.rescue import UnwrittenError
from secure_agg_crypto.errors import InputError, SecureAggError
from secure_agg_crypto.vectors import kernel

# Typer's own tracebacks can show local variables, and those hold secrets.
app = typer.Typer(
    pretty_exceptions_enable=False,
    add_completion=False,
    rich_markup_mode="markdown",
    no_args_is_help=True,
)
app.command("sum", cls=flags.Command)(sum.sum_files)
for _command in (
    simulate.simulate,
    keygen.keygen,
    roster.roster,
    terms.terms,
    study.study,
    check.check,
    submit.submit,
    collect.collect,
    release.release,
    result.result,
    serve.serve,
    join.join,
    aggregator.aggregator,
    log.log,
    inspect.inspect,
    executor_service.executor_service,
):
    app.command(cls=flags.Command)(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print("secure-agg", importlib.metadata.version("secure-agg"))
        print("route:", kernel.describe())
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_show_version,
            is_eager=True,
            help="Print the version, and the route of the arithmetic.",
        ),
    ] = False,
) -> None:
    """Secure aggregation: a server learns the sum of private tensors, and nothing else.

    Results go to standard output or to `--out`, which appears whole or not at all. Progress goes to
    standard error, with the time in UTC. The exit status is:

    - 0 for success, even if the result is partial.
    - 1 if the round failed, this client is not in its result or was sent none, evidence is not
      valid, or `collect` refused a file and still waits.
    - 2 for bad input, or a fault of the machine such as a full disk. One line says why.
    - 3 if a result or report was computed but not written. The last line says where it is kept, or
      to run the command again.
    - 4 while `collect` waits, for members or for the aggregator.
    - 130 after Ctrl-C or SIGTERM. `executor-service`, and `collect` once it has written the result,
      give 0.

    These variables of the environment are read:

    - `SECURE_AGG_PASSPHRASE`: the key file's passphrase, in place of a prompt.
    - `HTTPS_PROXY`, `NO_PROXY`, `SSL_CERT_FILE`: how members reach the server.
    - `TMPDIR`: where large models, sums and messages wait. Keep it on a disk, not in memory.
    - `SECURE_AGG_SHOW_TF_ERRORS=1`: shows TensorFlow's own error text, which can quote private
      values.
    """


def main() -> None:
    gc.freeze()  # Or Python searches all that was imported for garbage as it exits.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name must not crash a narrow locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = _show_warning
    status = run(sys.argv[1:])
    for number in (signal.SIGINT, signal.SIGTERM):  # Nothing is left to tidy.
        signal.signal(number, signal.SIG_DFL)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Returns 0, or 1 for a failed round, 2 for bad input or a fault of the system, 3 for a result
    that was not written, 4 for a collection that still waits, and 130 for an interrupt.
    """
    try:
        with display.long_work():
            status = int(app(arguments, prog_name="secure-agg", standalone_mode=False) or 0)
        print(end="", flush=True)
        return status
    except UnwrittenError as error:
        return _fail(str(error), 3)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return _fail(f"input or output failed: {where}{error.strerror or error}", 2)
    except SecureAggError as error:
        notes = "; ".join(getattr(error, "__notes__", ()))
        return _fail(
            f"{error} ({notes})" if notes else str(error), 1 + isinstance(error, InputError)
        )
    except MemoryError:
        return _fail("there is not enough memory for values of this size", 2)
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer's usage errors have no public class.
            raise
        return _fail(error.format_message(), 2)


def _fail(message: str, status: int) -> int:
    if message:
        with contextlib.suppress(OSError):
            display.say(display.shortened(f"error: {message}"))
    return status


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    with contextlib.suppress(OSError):
        print(f"warning: {flags.worded(message)}", file=sys.stderr)
