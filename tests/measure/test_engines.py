"""Measuring engines that are not torch models, and that own other processes."""

import contextlib
import dataclasses
import json
import subprocess
import sys
import time

import psutil
import pytest
import tiny
from helpers import create_recipe, get_values, measure

from parefront.measure import contention
from parefront.measure.plan import EvaluationPlan, SensitivityProbe
from parefront.measure.worker.watchdog import kill_process_tree
from parefront.recipes.recipe import Recipe, resolve_recipe
from parefront.runtimes.engine import Engine, EngineResources
from parefront.runtimes.registry import RUNTIMES
from parefront.runtimes.runtime import Runtime
from parefront.runtimes.torch_engine import TorchEngine

SERVER_MB = 200
# For each line of input, it spins for that many seconds and then prints a line.
SERVER_SOURCE = f"""
import sys, time
weights = b"x" * {SERVER_MB * 10**6}
for line in sys.stdin:
    deadline = time.monotonic() + float(line)
    while time.monotonic() < deadline:
        pass
    print(flush=True)
"""
# The server is a grandchild, so the engine's process id alone does not cover it.
LAUNCHER_SOURCE = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {SERVER_SOURCE!r}])"
SERVER_RECIPE = create_recipe(runtime="server")


class ServerEngine(Engine):
    """Spends each call in another process. It implements no optional protocol."""

    def __init__(self, torch_engine, call_s):
        self.torch_engine = torch_engine
        self.call_s = call_s
        self.process = subprocess.Popen(
            [sys.executable, "-c", LAUNCHER_SOURCE], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.start_spinning(0)
        self.process.stdout.readline()
        self.server = psutil.Process(self.process.pid).children()[0]

    def start_spinning(self, duration_s):
        print(duration_s, file=self.process.stdin, flush=True)

    def run_batch(self, batch):
        self.start_spinning(self.call_s)
        self.process.stdout.readline()
        return {}

    def get_resources(self):
        return EngineResources(stored_bytes=1000, resident_bytes=1000)

    def get_process_ids(self):
        return (self.process.pid,)

    def close(self):
        if self.process.returncode is None:
            kill_process_tree(psutil.Process(self.process.pid))
            self.process.communicate()


class LogitServerEngine(ServerEngine):
    def compute_logits(self, samples):
        return self.torch_engine.compute_logits(samples)


class ServerRuntime(Runtime):
    name = "server"

    def __init__(self):
        self.engine_class = LogitServerEngine
        self.call_s = 0.01
        self.engines = []

    def load(self, compressed):
        torch_engine = TorchEngine(compressed.workload, compressed.instantiate().model)
        self.engines.append(self.engine_class(torch_engine, self.call_s))
        return self.engines[-1]

    def list_closed_states(self):
        return [engine.process.returncode is not None for engine in self.engines]


@pytest.fixture
def runtime():
    RUNTIMES["server"] = server_runtime = ServerRuntime()
    yield server_runtime
    del RUNTIMES["server"]
    for engine in server_runtime.engines:
        engine.close()


@pytest.fixture
def quiet_machine(monkeypatch, runtime):
    """Report one core, whose load is exactly that of this process and the servers, whatever else runs."""

    @dataclasses.dataclass
    class CoreTimes:
        user: float

    def get_core_times(percpu):
        server_s = sum(sum(engine.server.cpu_times()[:2]) for engine in runtime.engines)
        return [CoreTimes(time.process_time() + server_s)]

    monkeypatch.setattr(contention, "get_usable_cores", lambda: [0])
    monkeypatch.setattr(psutil, "cpu_times", get_core_times)


@pytest.mark.parametrize("reports_process", [True, False])
def test_the_cpu_time_of_an_engines_processes_is_not_contention(
    create_evaluator, runtime, quiet_machine, monkeypatch, reports_process
):
    runtime.call_s = 0.5
    if not reports_process:
        monkeypatch.setattr(ServerEngine, "get_process_ids", Engine.get_process_ids)
    _, record = measure(create_evaluator(tiny.create_language_model()), SERVER_RECIPE)
    assert record.timing.is_contended != reports_process
    assert record.timing.contended_round_count == 0


def test_waiting_until_idle_includes_the_descendants_of_an_engine(create_evaluator, runtime):
    evaluator = create_evaluator(tiny.create_language_model())
    evaluator.measure_variants([resolve_recipe(SERVER_RECIPE)], EvaluationPlan("score", timing="none"))
    (engine,) = runtime.engines
    start_time = time.monotonic()
    engine.start_spinning(0.6)
    time.sleep(0.1)
    contention.wait_until_idle(engine.get_process_ids(), timeout_s=30)
    assert 0.5 < time.monotonic() - start_time < 20


def test_memory_includes_the_processes_of_an_engine(create_evaluator, runtime):
    _, server, identity = measure(create_evaluator(tiny.create_language_model()), SERVER_RECIPE, "identity")
    assert 0.95 * SERVER_MB < get_values(server)["memory_mb"] < 1.5 * SERVER_MB
    assert get_values(identity)["memory_mb"] < 0.5 * SERVER_MB


@pytest.mark.parametrize("alternate", [False, True])
def test_an_engine_is_closed_when_it_is_released(create_evaluator, runtime, alternate):
    evaluator = create_evaluator(tiny.create_language_model(), alternate=alternate)
    evaluator.measure_variants([resolve_recipe(SERVER_RECIPE)] * 2, EvaluationPlan("score", timing="none"))
    assert runtime.list_closed_states() == [False, False]
    evaluator.release_variants()
    assert runtime.list_closed_states() == [True, True]


def test_an_engine_without_text_generation_has_scores_and_no_examples(create_evaluator, runtime):
    evaluator = create_evaluator(tiny.create_language_model())
    _, server, identity = measure(evaluator, SERVER_RECIPE, "identity", timing="none")
    assert (server.status, server.examples) == ("ok", [])
    assert server.scores == identity.scores
    assert identity.examples


@pytest.mark.parametrize(
    ("metric", "protocol"), [("kl", "LogitEngine"), ("f1", "TextEngine"), ("accuracy", "TorchEngine")]
)
def test_a_missing_protocol_fails_the_variant_and_closes_its_engine(
    create_evaluator, runtime, tmp_path, metric, protocol
):
    runtime.engine_class = ServerEngine
    data_path = tmp_path / "data.jsonl"
    answer = {"choices": ["Ann", "Bo"], "answer": 0} if metric == "accuracy" else {"reference": "Ann"}
    data_path.write_text(json.dumps({"prompt": "Who?", **answer}))
    evaluator = create_evaluator(tiny.create_language_model(), data=data_path, metric=metric)
    requests = [resolve_recipe(SERVER_RECIPE), resolve_recipe("identity")]
    _, server, identity = evaluator.measure_variants(requests, EvaluationPlan("score", timing="none"))
    assert (server.status, identity.status) == ("failed", "ok")
    assert protocol in server.error
    assert runtime.list_closed_states() == [True]


def test_an_interrupt_closes_all_engines(create_evaluator, runtime, monkeypatch):
    def interrupt_second_engine(engine, samples):
        if len(runtime.engines) == 2:
            raise KeyboardInterrupt
        return engine.torch_engine.compute_logits(samples)

    monkeypatch.setattr(LogitServerEngine, "compute_logits", interrupt_second_engine)
    with pytest.raises(KeyboardInterrupt):
        measure(create_evaluator(tiny.create_language_model()), SERVER_RECIPE, SERVER_RECIPE, timing="none")
    assert runtime.list_closed_states() == [True, True]


@pytest.mark.parametrize(("alternate", "call_fails"), [(False, False), (True, False), (False, True)])
def test_a_sensitivity_analysis_closes_all_engines(
    create_evaluator, runtime, monkeypatch, alternate, call_fails
):
    if call_fails:
        monkeypatch.setattr(ServerEngine, "run_batch", lambda *_: 1 / 0)
    evaluator = create_evaluator(tiny.create_language_model(), alternate=alternate)
    probe = SensitivityProbe({"method": "drop_blocks"}, ["model.layers.1"])
    with pytest.raises(ZeroDivisionError) if call_fails else contextlib.nullcontext():
        evaluator.measure_sensitivity(Recipe(runtime="server"), [probe])
    assert runtime.list_closed_states() == [True, True]
