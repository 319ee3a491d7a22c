"""Logging handlers for the console and for the log file of an output directory."""

import contextlib
import logging
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import override

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from parefront.core.errors import strip_control_characters
from parefront.core.progress import bar_logger, line_logger
from parefront.core.redaction import redact_credentials

LOG_FILE_NAME = "parefront.log"

package_logger = logging.getLogger("parefront")
# Tracebacks, library warnings and per-trial phases. The console shows them only with --verbose.
diagnostics_logger = logging.getLogger("parefront.diagnostics")


class _RedactingFormatter(logging.Formatter):
    @override
    def format(self, record: logging.LogRecord) -> str:
        lines = redact_credentials(super().format(record)).splitlines()
        return "\n".join(map(strip_control_characters, lines))


class _ConsoleHandler(logging.Handler):
    """Write to stderr: progress bars on a terminal, and plain lines elsewhere."""

    def __init__(self, verbose: bool) -> None:
        super().__init__()
        self.verbose = verbose
        self.setFormatter(_RedactingFormatter())
        self._is_terminal = sys.stderr.isatty()
        # A refresh thread would compete with timed calls for the CPU.
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[time_left]} left"),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if record.name == bar_logger.name:
            if self._is_terminal:
                self._update_bar(record)
            return
        is_hidden_detail = record.name == diagnostics_logger.name and not self.verbose
        is_shown_as_bar = record.name == line_logger.name and self._is_terminal
        if not is_hidden_detail and not is_shown_as_bar:
            print(self.format(record), file=sys.stderr, flush=True)

    def clear_bars(self) -> None:
        for task in self._bars.tasks:
            self._bars.remove_task(task.id)
        self._bars.live.stop()

    def _update_bar(self, record: logging.LogRecord) -> None:
        description = self.format(record)
        fraction = vars(record)["fraction"]
        task_ids = {task.description: task.id for task in self._bars.tasks}
        if description not in task_ids:
            task_ids[description] = self._bars.add_task(description, total=1, time_left="")
        self._bars.update(task_ids[description], completed=fraction, time_left=vars(record)["time_left"])
        if fraction >= 1:
            self._bars.remove_task(task_ids[description])
        if self._bars.tasks:
            self._bars.start()
            self._bars.refresh()
        else:
            self.clear_bars()


class _LogFileHandler(logging.FileHandler):
    @override
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore a failed write, so that a full disk does not hide the job's own error."""


@contextmanager
def log_to_console(verbose: bool = False) -> Iterator[None]:
    """Print progress to stderr, unless the program's own logging configuration already does."""
    if package_logger.level == logging.NOTSET:
        package_logger.setLevel(logging.INFO)
    handlers = [*package_logger.handlers, *logging.root.handlers]
    outer_handlers = [handler for handler in handlers if isinstance(handler, _ConsoleHandler)]
    for outer_handler in outer_handlers:
        outer_handler.verbose |= verbose
    streams = [getattr(handler, "stream", None) for handler in handlers]
    if outer_handlers or sys.stderr in streams or sys.stdout in streams:
        yield
        return
    handler = _ConsoleHandler(verbose)
    with _attach_handler(handler, package_logger), _attach_handler(handler, bar_logger):
        try:
            yield
        finally:
            handler.clear_bars()


def clear_progress_bars() -> None:
    """Remove the bars of phases that will never report their end, because their process died."""
    for handler in bar_logger.handlers:
        if isinstance(handler, _ConsoleHandler):
            handler.clear_bars()


@contextmanager
def log_to_file(output_directory: Path) -> Iterator[None]:
    """Append every record to the log file. An error that ends the block is logged, and gets `log_path`."""
    path = output_directory / LOG_FILE_NAME
    handler = _LogFileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(_RedactingFormatter("%(asctime)s %(levelname)s %(message)s"))
    with _attach_handler(handler, package_logger):
        diagnostics_logger.info(
            "Parefront %s, Python %s, %s",
            get_version("parefront"),
            platform.python_version(),
            platform.platform(),
        )
        try:
            yield
        except BaseException as error:
            diagnostics_logger.exception("The job ended with an error")
            vars(error)["log_path"] = path
            raise


def get_version(package: str) -> str | None:
    """Return the installed version of `package`, or None if it is not installed."""
    try:
        return version(package)
    except PackageNotFoundError:
        return None


@contextmanager
def _attach_handler(handler: logging.Handler, logger: logging.Logger) -> Iterator[None]:
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with contextlib.suppress(OSError):
            handler.close()
