"""The recorded conditions are the actual ones."""

import math

import onnxruntime
import pytest
import tiny
import torch
from helpers import INT8, TOKEN_IDS, create_recipe, get_values, measure, read_files, save_language_model

import parefront
from parefront.measure import cgroups, memory
from parefront.measure.machine import get_processor_name
from parefront.recipes.recipe import resolve_recipe


@pytest.fixture
def restore_threads():
    thread_count = torch.get_num_threads()
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def write_cgroup(tmp_path, monkeypatch):
    def write_files(membership, files):
        monkeypatch.setattr(cgroups, "_MEMBERSHIP_PATH", tmp_path / "membership")
        monkeypatch.setattr(cgroups, "_MOUNT_DIRECTORY", tmp_path / "cgroup")
        (tmp_path / "membership").write_text(membership)
        for name, text in files.items():
            (tmp_path / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "cgroup" / name).write_text(text)

    return write_files


def test_everything_that_can_change_a_result_is_a_condition(create_evaluator, tmp_path, restore_threads):
    def get_digest(model=None, **options):
        evaluator = create_evaluator(model or tiny.create_language_model(), **options)
        return evaluator.get_info().conditions.digest

    (tmp_path / "prompts.txt").write_text("a prompt")
    edited_model = tiny.create_language_model()
    edited_model.model.norm.weight.data[0] += 1
    default_digest = get_digest()
    assert get_digest() == default_digest
    digests = {
        default_digest,
        get_digest(seed=1),
        get_digest(batch_size=2),
        get_digest(new_tokens=5),
        get_digest(data=tmp_path / "prompts.txt"),
        get_digest(edited_model),
        get_digest(threads=torch.get_num_threads() + 1),
    }
    assert len(digests) == 7


def test_two_cpu_generations_with_one_name_are_different_hardware(tmp_path):
    def get_name(family):
        (tmp_path / "cpuinfo").write_text(f"cpu family\t: {family}\nmodel\t\t: 2\nmodel name\t: AMD EPYC\n")
        return get_processor_name(tmp_path / "cpuinfo")

    assert [get_name(25), get_name(26)] == ["AMD EPYC (25/2)", "AMD EPYC (26/2)"]


def test_an_offloaded_onnx_variant_reopens_with_the_recorded_threads(
    create_evaluator, monkeypatch, restore_threads
):
    thread_counts = []
    create_session = onnxruntime.InferenceSession

    def record_threads(path, options, **keywords):
        thread_counts.append(options.intra_op_num_threads)
        return create_session(path, options, **keywords)

    monkeypatch.setattr(onnxruntime, "InferenceSession", record_threads)
    evaluator = create_evaluator(tiny.create_language_model(), threads=2, alternate=True)
    _, record = measure(evaluator, create_recipe(runtime="onnx"))
    assert len(thread_counts) > 1
    assert set(thread_counts) == {record.conditions.threads} == {2}


def test_each_timed_round_has_the_weights_at_another_address(create_evaluator):
    model = tiny.create_language_model()
    evaluator = create_evaluator(model)
    measure(evaluator)
    addresses = set()
    model.lm_head.register_forward_hook(lambda head, *_: addresses.add(head.weight.data_ptr()))
    measure(evaluator)
    assert len(addresses) > 1


def test_cgroup_v2_limits_come_from_the_most_restrictive_ancestor(write_cgroup):
    files = {"pod/cpu.max": "150000 100000", "pod/job/cpu.max": "max 100000", "pod/job/memory.max": "max"}
    files |= {"pod/memory.max": "1000", "pod/memory.current": "700", "pod/memory.stat": "inactive_file 200"}
    write_cgroup("0::/pod/job\n", files)
    assert (cgroups.get_cpu_quota(), memory.get_available_bytes(torch.device("cpu"))) == (1.5, 500)


def test_cgroup_v1_limits_are_at_the_root_inside_a_container(write_cgroup):
    files = {
        "cpu/cpu.cfs_quota_us": "-1\n",
        "cpu/cpu.cfs_period_us": "100000\n",
        "memory/memory.limit_in_bytes": "900",
        "memory/memory.usage_in_bytes": "100",
        "memory/memory.stat": "",
    }
    write_cgroup("4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n", files)
    assert (cgroups.get_cpu_quota(), cgroups.get_available_memory()) == (math.inf, 800)


def test_a_cpu_quota_limits_the_threads_and_is_recorded(create_evaluator, write_cgroup, restore_threads):
    write_cgroup("0::/\n", {"cpu.max": "150000 100000"})
    torch.set_num_threads(8)
    conditions = create_evaluator(tiny.create_language_model()).get_info().conditions
    assert (conditions.threads, conditions.cpu_quota) == (1, 1.5)


@pytest.mark.parametrize("methods", [[], [INT8 | {"target": "@mlp"}]], ids=["standard", "native"])
def test_sizes_are_those_on_disk_for_a_bfloat16_checkpoint(create_evaluator, tmp_path, methods):
    model = tiny.create_language_model().bfloat16()
    model_directory = save_language_model(tmp_path / "model", model)
    (model_directory / "._model.safetensors").write_bytes(b"macOS metadata")
    recipe = create_recipe(*methods)
    saved_directory = tmp_path / "saved"
    evaluator = create_evaluator(str(model_directory), prompt_tokens=12, new_tokens=6)
    original, variant = measure(
        evaluator, recipe, timing="none", save={resolve_recipe(recipe).name: saved_directory}
    )
    original_mb = original.scalar_metrics["size_mb"]
    assert original.conditions.dtype == "float32"
    assert original_mb == pytest.approx(2 * model.num_parameters() / 1e6, rel=0.01)
    saved_files = read_files(saved_directory)
    saved_bytes = sum(len(content) for name, content in saved_files.items() if "safetensors" in name)
    assert variant.scalar_metrics["size_mb"] == pytest.approx(saved_bytes / 1e6, rel=0.04)
    assert variant.scalar_metrics["size_mb"] <= original_mb
    assert variant.scalar_metrics["load_s"] > 0
    expected_logits = parefront.apply_recipe(model_directory, recipe)(TOKEN_IDS).logits
    assert parefront.load(saved_directory)(TOKEN_IDS).logits.equal(expected_logits)


def test_dtype_sets_the_baseline_of_a_named_or_a_live_model(create_evaluator, llama_directory):
    live_model = tiny.create_language_model()
    expected_mb = 2 * live_model.num_parameters() / 1e6
    for model in (str(llama_directory), live_model):
        evaluator = create_evaluator(model, dtype="bf16", prompt_tokens=12, new_tokens=6)
        original, int8 = measure(evaluator, "int8", timing="none")
        assert original.conditions.dtype == "bfloat16"
        assert original.scalar_metrics["size_mb"] == pytest.approx(expected_mb, rel=0.01)
        assert 0 < get_values(int8)["kl"] < 0.01
    assert live_model.dtype == torch.float32


def test_a_pipeline_with_a_few_float32_layers_is_recorded_by_its_main_dtype(create_evaluator, tmp_path):
    tiny.create_wan().save_pretrained(tmp_path / "wan")
    evaluator = create_evaluator(
        str(tmp_path / "wan"), dtype="bfloat16", steps=2, **tiny.PIPELINE_SIZES["wan"]
    )
    assert next(evaluator.workload.model.transformer.parameters()).dtype == torch.float32
    assert evaluator.get_info().conditions.dtype == "bfloat16"
    assert evaluator.workload.model.vae.dtype == torch.float32


def test_a_revision_selects_the_weights_on_the_hub(create_evaluator, tmp_path, monkeypatch):
    repository = tmp_path / "hub/models--me--model"
    (repository / "refs").mkdir(parents=True)
    for branch, commit, family in [("main", "a" * 40, "llama"), ("v1", "b" * 40, "gpt2")]:
        (repository / "refs" / branch).write_text(commit)
        save_language_model(repository / "snapshots" / commit, tiny.create_language_model(family))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    evaluator = create_evaluator("me/model", revision="v1", prompt_tokens=12, new_tokens=6)
    (original,) = measure(evaluator, timing="none")
    assert (evaluator.workload.model.config.model_type, original.provenance.commit) == ("gpt2", "b" * 40)
    with pytest.raises(parefront.InputError, match="needs a hub name"):
        create_evaluator(tiny.create_language_model(), revision="v1")
