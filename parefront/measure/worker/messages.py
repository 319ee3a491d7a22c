"""The messages between the parent process and its worker, and their transport over pipes."""

import contextlib
import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import cloudpickle


@dataclass(frozen=True)
class RequestMessage:
    # The worker's main thread unpickles it, since that can import libraries, run user code, and fail.
    pickled_request: bytes


@dataclass(frozen=True)
class CancelMessage:
    """Interrupt the running request."""


@dataclass(frozen=True)
class ResultReply:
    result: Any  # The request determines its type.


@dataclass(frozen=True)
class ErrorReply:
    error: Exception


@dataclass(frozen=True)
class LogReply:
    record_fields: dict[str, object]  # For `logging.makeLogRecord`.


@dataclass(frozen=True)
class MetricStarted:
    """A call of the custom metric `name` has started."""

    name: str


@dataclass(frozen=True)
class MetricEnded:
    """The call of a custom metric has returned or raised."""


@dataclass(frozen=True)
class ProcessesStarted:
    """An engine owns these processes. After a crash they would no longer be the worker's descendants."""

    process_ids: tuple[int, ...]


@dataclass(frozen=True)
class PipeClosed:
    """The other process has exited. The reader creates this message, and no process sends it."""


type Command = RequestMessage | CancelMessage
type Reply = ResultReply | ErrorReply | LogReply | MetricStarted | MetricEnded | ProcessesStarted
type Message = Command | Reply | PipeClosed


def send_message(pipe: IO[bytes], message: Command | Reply) -> None:
    pipe.write(cloudpickle.dumps(message))
    pipe.flush()


def start_reader(pipe: IO[bytes], handle_message: Callable[[Message], None]) -> None:
    """Start a thread that passes each message of `pipe` to `handle_message`, and finally `PipeClosed`."""

    def read_messages() -> None:
        with pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                handle_message(pickle.load(pipe))
        handle_message(PipeClosed())

    threading.Thread(target=read_messages, daemon=True).start()
