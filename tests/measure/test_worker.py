"""The worker process and its requests."""

import subprocess
import sys

import psutil
import pytest
from helpers import SHORT_OPTIONS

from parefront.api.jobs import create_job
from parefront.measure.plan import EvaluationPlan
from parefront.measure.worker.errors import WorkerError
from parefront.measure.worker.process import WorkerProcess
from parefront.measure.worker.requests import EvaluatorRequest, GetWorkerInfo, LoadJob
from parefront.models.task_defaults import LANGUAGE_DEFAULTS
from parefront.recipes.recipe import resolve_recipe
from parefront.runtimes.runtime import Runtime
from parefront.runtimes.torch_engine import TorchEngine


def test_the_parent_side_does_not_import_torch():
    script = (
        "import sys, parefront.measure.record_migration, parefront.measure.worker.session\n"
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("cause", ["worker crashes", "parent closes the pipe"])
def test_the_processes_of_engines_end_with_the_worker(llama_directory, tmp_path, cause):
    class ProcessOwningEngine(TorchEngine):
        def get_process_ids(self):
            return (self.process.pid,)

    class ProcessOwningRuntime(Runtime):
        name = "process"

        def load(self, compressed):
            self.engine = ProcessOwningEngine(compressed.workload, compressed.instantiate().model)
            self.engine.process = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
            return self.engine

    class LoadEngine(EvaluatorRequest[int]):
        def execute(self, evaluator):
            from parefront.runtimes.registry import RUNTIMES  # A global would be pickled as a copy.

            RUNTIMES["process"] = runtime = ProcessOwningRuntime()
            requests = [resolve_recipe({"runtime": "process"})]
            evaluator.measure_variants(requests, EvaluationPlan("score", timing="none"))
            return runtime.engine.process.pid

    worker = WorkerProcess()
    try:
        worker.send_request(LoadJob(create_job(llama_directory, SHORT_OPTIONS, None, tmp_path), tmp_path))
        assert worker.send_request(GetWorkerInfo()).defaults == LANGUAGE_DEFAULTS
        engine_process = psutil.Process(worker.send_request(LoadEngine()))
        if cause == "worker crashes":
            engine_process.parent().kill()
            with pytest.raises(WorkerError, match="SIGKILL"):
                worker.send_request(GetWorkerInfo())
        else:
            worker._process.stdin.close()
        _, remaining = psutil.wait_procs([engine_process], timeout=5)
        assert all(process.status() == psutil.STATUS_ZOMBIE for process in remaining)
    finally:
        worker.stop()
