"""Gathers the commands, and turns errors into one line and an exit status."""

import io
import os
import signal
import sys
import warnings
from typing import Any

import typer

from secure_agg._cli import (
    aggregating,
    agreeing,
    history,
    inspecting,
    joining,
    keys,
    service,
    serving,
    simulating,
)
from secure_agg_crypto.errors import InputError, SecureAggError

# Typer's own tracebacks can show local variables, and those hold secrets.
app = typer.Typer(
    help="Secure aggregation: a server learns the sum of private tensors, and nothing else.",
    pretty_exceptions_enable=False,
    add_completion=False,
    no_args_is_help=True,
)
app.command("sum")(simulating.sum_files)
for _command in (
    simulating.simulate,
    keys.keygen,
    keys.roster,
    agreeing.terms,
    agreeing.check,
    serving.serve,
    joining.join,
    aggregating.aggregator,
    history.log,
    inspecting.inspect,
    service.executor_service,
):
    app.command()(_command)


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name must not crash a narrow locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = _show_warning
    sys.exit(run(sys.argv[1:]))


def run(arguments: list[str]) -> int:
    """Returns 0, or 1 for a failed round, 2 for bad input and 130 for an interrupt."""
    try:
        return int(app(arguments, prog_name="secure-agg", standalone_mode=False) or 0)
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
        print("error:", *message.split(), file=sys.stderr)
    return status


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)
