"""Tasks of EleutherAI's evaluation harness, as metrics."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from parefront.core.errors import InputError, describe_error, suggest_nearest
from parefront.core.filesystem import read_bytes
from parefront.core.hashing import compute_digest
from parefront.data.rows import Row
from parefront.data.splits import Sample, split_samples
from parefront.measure.metrics.outputs import ModelOutputs
from parefront.measure.metrics.scorer import TASK_SAMPLE_COUNT, Scorer, ScoreValues
from parefront.models.language.generator import TextGenerator
from parefront.results.metrics import get_metric
from parefront.runtimes.torch_engine import TorchEngine

if TYPE_CHECKING:
    from lm_eval.tasks.manager import TaskDict


def create_task_scorer(source: str) -> Scorer:
    """Return the scorer for a task's name or YAML file. Each metric that is a mean becomes TASK_METRIC."""
    os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # Otherwise `datasets` reports each load to the hub.
    try:
        from lm_eval.evaluator import evaluate
        from lm_eval.models.huggingface import HFLM
    except ImportError:
        raise InputError("lm-eval tasks need an extra: pip install 'parefront[lm-eval]'.") from None
    task_dict = _load_task(source)
    ((task_name, task),) = task_dict["tasks"].items()
    metric_keys = {
        f"{task_name}_{key}": key
        for key, aggregate in task.aggregation().items()
        if aggregate.__name__ in ("mean", "nanmean")
    }
    if not metric_keys:
        raise InputError(f"The task {task_name} has no metric that is a mean over its documents.")
    documents = [
        Sample(index, Row(str(task.doc_to_text(document)))) for index, document in enumerate(task.eval_docs)
    ]

    def score_task(outputs: ModelOutputs) -> ScoreValues:
        config = outputs.workload.config
        samples = split_samples(
            documents, load_built_in_samples=list, hold_out_all=config.score_all, seed=config.seed
        )[outputs.split]
        indices = sorted(sample.content for sample in samples[: outputs.sample_count])
        if not indices:
            raise InputError(f"The task {task_name} has no documents left to search on. Omit --score-all.")
        model = HFLM(
            outputs.engine.require(TorchEngine, f"The metric lm-eval:{source}").model,
            tokenizer=outputs.text_generator.tokenizer,
            batch_size=outputs.text_batch_size,
        )
        results = evaluate(model, task_dict, samples={task_name: indices}, bootstrap_iters=0)
        rows = results["samples"][task_name][: len(indices)]
        return {name: [float(row[key]) for row in rows] for name, key in metric_keys.items()}

    metrics = {
        name: replace(get_metric(name), maximize=task.higher_is_better()[key] is not False)
        for name, key in metric_keys.items()
    }
    document_digests = sorted(map(compute_digest, task.eval_docs))
    task_config = read_bytes(Path(source)) if Path(source).is_file() else source
    return Scorer(
        metrics,
        score_task,
        TextGenerator,
        TASK_SAMPLE_COUNT,
        has_own_inputs=True,
        definition=compute_digest([document_digests, task_config]),
    )


def _load_task(source: str) -> TaskDict:
    from lm_eval.tasks import TaskManager

    is_file = Path(source).is_file()
    manager = TaskManager(include_defaults=not is_file)
    if not is_file and source not in manager.all_subtasks:
        raise InputError(
            f'lm-eval has no single task "{source}". {suggest_nearest(source, manager.all_subtasks)}'
        )
    try:
        task_dict = manager.load(source)
    except Exception as error:
        raise InputError(f"The task {source} does not load. {describe_error(error)}") from error
    if len(task_dict["tasks"]) != 1:
        raise InputError(f"{source} is a group of tasks. Pass each task as a separate --metric.")
    return task_dict
