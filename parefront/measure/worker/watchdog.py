"""A small process that kills a worker when its parent exits, even if the worker hangs in a kernel."""

import contextlib
import sys
from collections.abc import Iterable

import psutil


def kill_processes(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def kill_process_tree(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        kill_processes([process, *process.children(recursive=True)])


if __name__ == "__main__":
    with contextlib.suppress(psutil.NoSuchProcess):
        worker = psutil.Process(int(sys.argv[1]))
        sys.stdin.read()  # The parent holds the other end of this pipe, and never writes to it.
        kill_process_tree(worker)
