"""The signatures and docstrings of the public functions."""

import inspect
import pydoc
import re

import pytest

import parefront
from parefront.api.options import BenchmarkOptions, WorkloadOptions
from parefront.compress import Draft
from parefront.measure.config import BenchmarkConfig
from parefront.models.config import WorkloadConfig

# Each function's positional parameters, its keyword-only parameters, and the config that adds the rest.
EXPECTED_PARAMETERS = {
    "apply_recipe": ("model recipe", "tokenizer", WorkloadConfig),
    "compare": ("sources", "maximize minimize require weights scale across prefer votes requests", None),
    "dry_run": ("model recipe", "tokenizer", WorkloadConfig),
    "inspect": ("model", "tokenizer", WorkloadConfig),
    "load": ("folder device", "trust_remote_code", None),
    "run_recipe": ("model recipes", "out save format require ablate fresh tokenizer", BenchmarkConfig),
    "run_study": (
        "model study",
        "trials budget out require promote cluster storage tokenizer",
        BenchmarkConfig,
    ),
    "save": ("results folder", "variant format require model tokenizer verbose", WorkloadConfig),
    "score": ("model recipes", "out require tokenizer", BenchmarkConfig),
    "sensitivity": ("model study", "out tokenizer", BenchmarkConfig),
}
CONFIG_CLASSES = {name: config for name, (_, _, config) in EXPECTED_PARAMETERS.items() if config}


def get_parameters(function_name):
    return inspect.signature(getattr(parefront, function_name)).parameters


def test_all_public_names_resolve_to_the_expected_functions_and_classes():
    function_names = {name for name in parefront.__all__ if inspect.isfunction(getattr(parefront, name))}
    assert function_names == EXPECTED_PARAMETERS.keys()
    assert set(parefront.__all__) - function_names == {"Comparison", "InputError", "Recipe"}
    assert not hasattr(parefront, "run")


@pytest.mark.parametrize("function_name", EXPECTED_PARAMETERS)
def test_signature_has_the_released_parameters_and_every_option(function_name):
    positional_names, keyword_names, config_class = EXPECTED_PARAMETERS[function_name]
    option_names = list(config_class.model_fields) if config_class else []
    parameters = get_parameters(function_name)
    actual_keyword_names = [
        name for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY
    ]
    assert actual_keyword_names == [*keyword_names.split(), *option_names]
    assert list(parameters) == [*positional_names.split(), *actual_keyword_names]


@pytest.mark.parametrize("function_name", EXPECTED_PARAMETERS)
def test_docstring_documents_every_parameter_the_result_and_the_errors(function_name):
    docstring = inspect.getdoc(getattr(parefront, function_name))
    assert re.findall(r"^(\w+):$", docstring, re.MULTILINE) == ["Args", "Returns", "Raises"]
    args_section = docstring.partition("Returns:")[0]
    assert re.findall(r"^    \**(\w+): ", args_section, re.MULTILINE) == list(get_parameters(function_name))


@pytest.mark.parametrize(("function_name", "config_class"), CONFIG_CLASSES.items())
def test_signature_and_help_describe_each_option_as_its_config_field_does(function_name, config_class):
    parameters = get_parameters(function_name)
    help_text = " ".join(pydoc.plaintext.document(getattr(parefront, function_name)).split())
    for name, field in config_class.model_fields.items():
        assert parameters[name].default == field.default
        assert parameters[name].annotation.__metadata__ == (field.description,)
        assert f"{name}: {field.description}" in help_text


@pytest.mark.parametrize(
    ("options_class", "config_class"),
    [(WorkloadOptions, WorkloadConfig), (BenchmarkOptions, BenchmarkConfig)],
)
def test_typed_options_have_the_fields_of_their_config(options_class, config_class):
    assert options_class.__optional_keys__ == config_class.model_fields.keys()
    assert not options_class.__required_keys__


def test_unknown_option_is_rejected_with_the_nearest_name():
    with pytest.raises(parefront.InputError, match=r'"sampels".*"samples"'):
        parefront.run_recipe("model", "int8", sampels=4)


@pytest.mark.parametrize(
    ("function", "expected_names"),
    [(Draft, {"workload", "runtime"}), (Draft.get_methods_before, {"self", "method"})],
)
def test_signatures_for_custom_methods_can_be_inspected(function, expected_names):
    assert inspect.signature(function).parameters.keys() >= expected_names
