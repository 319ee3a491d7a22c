"""The parent's handle on the process that holds the models. A crash there fails one variant, not the job."""

import contextlib
import logging
import math
import os
import queue
import signal
import subprocess
import sys
import time

import cloudpickle
import psutil

from parefront.core.logs import clear_progress_bars
from parefront.measure.processes import list_process_trees
from parefront.measure.worker.errors import MetricTimeoutError, WorkerError, WorkerTimeoutError
from parefront.measure.worker.messages import (
    CancelMessage,
    Command,
    ErrorReply,
    LogReply,
    Message,
    MetricEnded,
    MetricStarted,
    PipeClosed,
    ProcessesStarted,
    RequestMessage,
    ResultReply,
    send_message,
    start_reader,
)
from parefront.measure.worker.requests import WorkerRequest
from parefront.measure.worker.watchdog import kill_process_tree

CANCEL_GRACE_S = 5  # From cancelling a request to killing the worker.
_POLL_INTERVAL_S = 1  # On Windows, Ctrl-C does not interrupt a wait.


class WorkerProcess:
    """Starts a fresh interpreter, so scripts and notebooks need no main guard.

    Args:
        unset_variables: The environment variables that the worker does not inherit.
    """

    def __init__(self, unset_variables: tuple[str, ...] = ()) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in unset_variables}
        environment["PYTHONPATH"] = os.pathsep.join(path or os.curdir for path in sys.path)
        if not sys.stderr.isatty():
            environment["TQDM_DISABLE"] = "1"
        self._process = _start_module("main", [], environment)
        self._process_tree = psutil.Process(self._process.pid)
        self._watchdog = _start_module("watchdog", [str(self._process.pid)], environment)
        self._engine_processes: set[psutil.Process] = set()
        self._replies: queue.Queue[Message] = queue.Queue()
        assert self._process.stdout
        start_reader(self._process.stdout, self._replies.put)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send_request[T](
        self, request: WorkerRequest[T], deadline: float = math.inf, metric_timeout_s: float = math.inf
    ) -> T:
        """Return the result of `request`, or raise its error. `deadline` is a value of `time.monotonic`."""
        self._send(RequestMessage(cloudpickle.dumps(request)))
        try:
            reply = self._wait_for_reply(deadline, metric_timeout_s)
        except BaseException:
            self.stop()  # The worker must not keep writing files while the caller cleans up.
            raise
        if isinstance(reply, ErrorReply):
            raise reply.error
        result: T = reply.result
        return result

    def stop(self) -> None:
        """Kill the worker, its descendants and its engines' processes. It may be called more than once."""
        for process in [self._process_tree, *self._engine_processes]:
            kill_process_tree(process)  # psutil detects an id that the system has reused.
        self._process.wait()
        self._watchdog.kill()
        self._watchdog.wait()
        for pipe in filter(None, [self._process.stdin, self._watchdog.stdin, self._watchdog.stdout]):
            with contextlib.suppress(OSError):
                pipe.close()
        clear_progress_bars()

    def _wait_for_reply(self, deadline: float, metric_timeout_s: float) -> ResultReply | ErrorReply:
        is_cancelled = False
        metric_name = ""
        metric_deadline = math.inf
        while True:
            message = self._receive(min(deadline, metric_deadline))
            now = time.monotonic()
            match message:
                case ResultReply() | ErrorReply():
                    return message
                case PipeClosed():
                    raise WorkerError(self._describe_exit())
                case LogReply():
                    _handle_log_record(logging.makeLogRecord(message.record_fields))
                case MetricStarted():
                    metric_name = message.name
                    metric_deadline = now + metric_timeout_s
                case MetricEnded():
                    metric_deadline = math.inf
                case ProcessesStarted():
                    self._engine_processes.update(list_process_trees(message.process_ids))
            if now > metric_deadline:
                raise MetricTimeoutError(
                    f"The metric {metric_name} did not return within {metric_timeout_s:g} s. "
                    "Raise `timeout` in the study."
                )
            if now > deadline:
                if is_cancelled:
                    raise WorkerTimeoutError
                self._send(CancelMessage())
                is_cancelled = True
                deadline = now + CANCEL_GRACE_S

    def _receive(self, deadline: float) -> Message | None:
        """Return the next message, or None at `deadline` or after one poll interval."""
        timeout_s = min(max(deadline - time.monotonic(), 0), _POLL_INTERVAL_S)
        try:
            return self._replies.get(timeout=timeout_s)
        except queue.Empty:
            return None

    def _send(self, command: Command) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # If the worker has died, the reader reports that.
            send_message(self._process.stdin, command)

    def _describe_exit(self) -> str:
        exit_code = self._process.wait()
        signal_names = {-number: number.name for number in signal.Signals}
        cause = signal_names.get(exit_code, f"status {exit_code}")
        hint = ", as when memory runs out" if cause == "SIGKILL" else ""
        return f"The worker process died with {cause}{hint}."


def _start_module(name: str, arguments: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"parefront.measure.worker.{name}", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        start_new_session=True,  # Ctrl-C reaches only the parent, which then stops the worker.
    )


def _handle_log_record(record: logging.LogRecord) -> None:
    logger = logging.getLogger(record.name)
    if logger.isEnabledFor(record.levelno):
        logger.handle(record)
