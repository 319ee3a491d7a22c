"""The entry point of the command line, which converts exceptions into messages and exit codes."""

import gc
import io
import signal
import sys
import traceback

from parefront.cli.commands import app
from parefront.cli.exit_codes import ExitCode
from parefront.core.errors import InputError, describe_error, strip_control_characters
from parefront.core.redaction import redact_credentials


def main() -> None:
    """Run the command in `sys.argv`, and exit with its `ExitCode`."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as for SIGINT.
    gc.set_threshold(100_000)  # At the default threshold, collections take a quarter of the import time.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="parefront")
    except (InputError, OSError) as error:
        _print_error(redact_credentials(str(error)))
        sys.exit(ExitCode.INVALID_INPUT)
    except Exception as error:
        _print_internal_error(error)
        sys.exit(ExitCode.INTERNAL_ERROR)


def _print_internal_error(error: Exception) -> None:
    log_path = getattr(error, "log_path", None)
    if log_path:
        traceback_hint = f"The traceback is in {log_path}."
    else:
        print(redact_credentials(traceback.format_exc()), file=sys.stderr)
        traceback_hint = "The traceback is above."
    _print_error(f"internal error: {describe_error(error)} {traceback_hint}")


def _print_error(message: str) -> None:
    print(strip_control_characters(f"parefront: {message}"), file=sys.stderr)
