"""The worker process: it serves the parent's requests with one Evaluator, and forwards its log records."""

import _thread
import contextlib
import faulthandler
import gc
import logging
import os
import pickle
import queue
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, override

import psutil

from parefront.core.errors import InputError, UnsupportedError, describe_error, is_disk_full
from parefront.core.logs import LOG_FILE_NAME, diagnostics_logger, package_logger
from parefront.core.progress import bar_logger
from parefront.measure.worker.errors import WorkerError, WorkerTimeoutError
from parefront.measure.worker.messages import (
    CancelMessage,
    ErrorReply,
    LogReply,
    Message,
    MetricEnded,
    MetricStarted,
    PipeClosed,
    ProcessesStarted,
    Reply,
    RequestMessage,
    ResultReply,
    send_message,
    start_reader,
)
from parefront.measure.worker.requests import EvaluatorRequest, LoadJob
from parefront.measure.worker.watchdog import kill_processes

if TYPE_CHECKING:
    from parefront.measure.evaluator import Evaluator

_FORWARDED_LOG_FIELDS = ("levelno", "levelname", "created", "msecs", "fraction", "time_left")


class _ForwardingHandler(logging.Handler):
    """Sends log records to the parent. Those of libraries become diagnostics, and each is sent once."""

    def __init__(self, send_reply: Callable[[Reply], None]) -> None:
        super().__init__()
        self._send_reply = send_reply
        self._library_messages: set[str] = set()

    @override
    def emit(self, record: logging.LogRecord) -> None:
        logger_name = record.name
        text = self.format(record).strip()
        if logger_name.partition(".")[0] != package_logger.name:
            if text in self._library_messages:
                return
            self._library_messages.add(text)
            text = f"{logger_name}: {text}"
            logger_name = diagnostics_logger.name
        fields = {key: value for key, value in vars(record).items() if key in _FORWARDED_LOG_FIELDS}
        self._send_reply(LogReply(fields | {"name": logger_name, "msg": text}))


class _RequestServer:
    """Executes requests in the main thread, while a reader thread receives further messages."""

    def __init__(self, reply_pipe: IO[bytes]) -> None:
        self._reply_pipe = reply_pipe
        self._send_lock = threading.Lock()
        self._is_executing = threading.Event()
        self._is_cancelled = False  # Of the last request received, which may not have started yet.
        self._cancel_lock = threading.Lock()
        self._requests: queue.Queue[RequestMessage] = queue.Queue()
        self._evaluator: Evaluator | None = None

    def send_reply(self, reply: Reply) -> None:
        with self._send_lock:
            send_message(self._reply_pipe, reply)

    def handle_message(self, message: Message) -> None:
        match message:
            case RequestMessage():
                self._is_cancelled = False
                self._requests.put(message)
            case CancelMessage():
                with self._cancel_lock:
                    self._is_cancelled = True
                    if self._is_executing.is_set():
                        _thread.interrupt_main()
            case PipeClosed():
                # Once this process has exited, the watchdog cannot find the engines' processes.
                kill_processes(psutil.Process().children(recursive=True))
                os._exit(0)

    def serve_forever(self) -> None:
        while True:
            self.send_reply(self._serve_request(self._requests.get()))

    def _serve_request(self, message: RequestMessage) -> Reply:
        request: object = message  # Until it is unpickled, for the log.
        try:
            with self._cancel_lock:
                if self._is_cancelled:
                    raise KeyboardInterrupt
                self._is_executing.set()
            request = pickle.loads(message.pickled_request)
            result = self._execute_request(request)
            self._is_executing.clear()
        except (Exception, KeyboardInterrupt) as error:
            self._is_executing.clear()
            if not isinstance(error, UnsupportedError):  # A search checks many unsupported recipes.
                diagnostics_logger.exception("The worker's request %s failed", type(request).__name__)
            return ErrorReply(_convert_error(error))
        return ResultReply(result)

    def _execute_request(self, request: object) -> object:
        if isinstance(request, LoadJob):
            self._evaluator = self._create_evaluator(request)
            return None
        assert isinstance(request, EvaluatorRequest) and self._evaluator
        return request.execute(self._evaluator)

    def _create_evaluator(self, request: LoadJob) -> Evaluator:
        from parefront.compress import METHODS
        from parefront.measure.evaluator import Evaluator
        from parefront.models.loading import get_workload_class

        job = request.job
        faulthandler.enable((job.output_directory / LOG_FILE_NAME).open("ab"))
        get_workload_class(job.task)  # On import, these libraries attach handlers that print.
        for name in ("transformers", "diffusers", "huggingface_hub"):
            library_logger = logging.getLogger(name)
            library_logger.handlers = []
            library_logger.propagate = True
        METHODS.update(job.methods)
        evaluator = Evaluator(job, request.scratch_directory, self._watch_metric, self._report_processes)
        gc.enable()
        return evaluator

    def _report_processes(self, process_ids: tuple[int, ...]) -> None:
        self.send_reply(ProcessesStarted(process_ids))

    @contextlib.contextmanager
    def _watch_metric(self, name: str) -> Iterator[None]:
        self.send_reply(MetricStarted(name))
        try:
            yield
        finally:
            self.send_reply(MetricEnded())


def serve_requests() -> None:
    """Serve the requests on standard input, until the parent closes it."""
    server = _RequestServer(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # What a library prints must not reach the reply pipe.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it as ignored.
    start_reader(os.fdopen(os.dup(0), "rb"), server.handle_message)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with contextlib.suppress(OSError):  # When memory runs out, Linux then kills this process first.
        Path("/proc/self/oom_score_adj").write_text("500")
    _forward_logs(server.send_reply)
    gc.disable()  # Until the model is loaded: collections would take a quarter of the import time.
    # Import torch now, while the parent is still busy with its own imports.
    import parefront.measure.evaluator  # noqa: F401

    server.serve_forever()


def _forward_logs(send_reply: Callable[[Reply], None]) -> None:
    handler = _ForwardingHandler(send_reply)
    logging.root.addHandler(handler)
    bar_logger.addHandler(handler)
    package_logger.setLevel(logging.INFO)
    logging.captureWarnings(True)


def _convert_error(error: BaseException) -> Exception:
    """Return an equivalent of `error` that the parent can unpickle."""
    if is_disk_full(error):
        return InputError("The disk is full. Finished results are kept. Free space, and repeat the command.")
    if isinstance(error, UnsupportedError):
        return UnsupportedError(str(error))
    if isinstance(error, InputError):
        return InputError(str(error))
    if isinstance(error, KeyboardInterrupt):
        return WorkerTimeoutError()
    return WorkerError(describe_error(error))


if __name__ == "__main__":
    serve_requests()
