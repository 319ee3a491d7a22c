"""The lifetime of an ONNX variant's files, sessions and float weights."""

import copy
import gc
import weakref

import pytest
from helpers import CACHE, INT8, build, compute_output, get_workload

from parefront import InputError
from parefront.compress.draft import Draft
from parefront.models.tensors import set_weight
from parefront.runtimes.registry import RUNTIMES

CASES = [("llama", INT8), ("unconditional", CACHE)]


@pytest.mark.parametrize(("name", "method"), CASES)
def test_the_files_live_as_long_as_the_model(name, method):
    variant = build(name, method, runtime="onnx")
    model, paths = variant.model, variant.engine.weight_files
    expected_output = compute_output(name, model)
    variant.engine.close()
    del variant
    gc.collect()
    assert compute_output(name, model).equal(expected_output)
    del model
    gc.collect()
    assert paths
    assert not any(path.exists() for path in paths)


@pytest.mark.parametrize("name", ["llama", "unconditional"])
def test_an_engine_holds_no_float_weights(name):
    def load_engine():
        draft = Draft(get_workload(name), RUNTIMES["onnx"])
        layer = next(iter(draft.layers(draft.modules).values()))
        set_weight(layer, "weight", layer.weight.clone())
        return RUNTIMES["onnx"].load(draft.freeze()), weakref.ref(layer.weight.untyped_storage())

    engine, storage_reference = load_engine()
    gc.collect()
    assert engine.weight_files
    assert storage_reference() is None


@pytest.mark.parametrize(("name", "method"), CASES)
def test_a_variant_cannot_be_copied(name, method):
    with pytest.raises(InputError, match="cannot be copied"):
        copy.deepcopy(build(name, method, runtime="onnx").model)


def test_save_pretrained_is_rejected(tmp_path):
    with pytest.raises(InputError, match="weights are in ONNX Runtime"):
        build("llama", runtime="onnx").model.save_pretrained(tmp_path)
