import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # Spinning threads would starve the tests in the other process.
    os.environ["OMP_NUM_THREADS"] = "1"
# httpcore2 2.19 passes the timeout to epoll, which overflows above 24 days. Hub mirrors ask for more.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", "10")), 86_400))

import parefront  # noqa: F401  (It sets the variables that its dependencies read on import.)

# isort: split
import tiny


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def variants(self):
        def reject_constant(constant):
            raise AssertionError(f"{constant} is not JSON")

        document = json.loads(self.stdout, parse_constant=reject_constant)
        return {variant["name"]: variant for variant in document["variants"]}


@pytest.fixture
def cli(tmp_path):
    def run_command(*arguments, **subprocess_options):
        command = [sys.executable, "-m", "parefront", *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, **subprocess_options)
        assert "Traceback" not in process.stderr
        return CliResult(process.returncode, process.stdout, process.stderr)

    return run_command


@pytest.fixture(scope="session")
def llama_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "llama"
    tiny.create_language_model().save_pretrained(directory)
    tiny.get_tokenizer().save_pretrained(directory)
    return directory


@pytest.fixture
def create_evaluator(tmp_path):
    """Run the worker's side of a job in this process, which saves each test the worker's imports."""
    from parefront.measure.config import BenchmarkConfig
    from parefront.measure.evaluator import Evaluator
    from parefront.measure.job import Job
    from parefront.models.detection import detect_task

    def create(model, **options):
        defaults = {"max_timing": 0.1, "samples": 4, "device": "cpu"}
        if hasattr(model, "generate"):
            defaults |= {"prompt_tokens": 12, "new_tokens": 6}
        config = BenchmarkConfig.parse(defaults | options, "")
        tokenizer = None if isinstance(model, str) else tiny.get_tokenizer()
        return Evaluator(Job(model, detect_task(model), config, tokenizer, tmp_path, {}), tmp_path)

    return create
