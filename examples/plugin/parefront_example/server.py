"""The process behind `ServerEngine`. It reads pickled requests from stdin, and replies on stdout."""

import contextlib
import pickle
import sys

from parefront.models.config import WorkloadConfig
from parefront.models.loading import open_workload
from parefront.runtimes.torch_engine import TorchEngine

requests, replies = sys.stdin.buffer, sys.stdout.buffer
with contextlib.redirect_stdout(sys.stderr), contextlib.suppress(EOFError):
    directory, options = pickle.load(requests)
    workload = open_workload(directory, WorkloadConfig(**options))
    engine, reply = TorchEngine(workload, workload.model), None
    while True:
        pickle.dump(reply, replies)
        replies.flush()
        method_name, *arguments = pickle.load(requests)
        reply = getattr(engine, method_name)(*arguments)
