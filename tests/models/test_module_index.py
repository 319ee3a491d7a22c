"""Selecting modules by glob pattern or by role."""

import pytest
from helpers import INT8, build, get_workload

from parefront import InputError


def list_quantized_modules(name, **parameters):
    return build(name, INT8 | parameters).changes.changed_modules


def test_an_exclusion_is_subtracted_from_a_role():
    expected = [
        f"model.layers.{index}.mlp.{name}_proj" for index in (1, 2) for name in ("gate", "up", "down")
    ]
    assert list_quantized_modules("llama", target="@mlp", exclude=["model.layers.0.*"]) == expected


def test_a_pattern_selects_the_descendants_of_its_module():
    expected = ["transformer.h.1.attn.c_attn", "transformer.h.1.attn.c_proj"]
    assert list_quantized_modules("gpt2", target="transformer.h.1.attn") == expected


@pytest.mark.parametrize(
    ("role", "prefix"), [("@text_encoder", "text_encoder."), ("@vae", "vae."), ("@conv", "unet.")]
)
def test_a_role_selects_modules_in_one_component_of_a_pipeline(role, prefix):
    names = list_quantized_modules("stable_diffusion", target=role)
    assert names
    assert all(name.startswith(prefix) for name in names)


@pytest.mark.parametrize(
    ("name", "role", "expected"),
    [
        ("llama", "@head", {"lm_head"}),
        ("llama", "@embedding", {"model.embed_tokens"}),
        ("llama", "@denoiser", set()),
        ("stable_diffusion", "@head", {"unet.conv_out"}),
        ("stable_diffusion", "@embedding", set()),
    ],
)
def test_some_roles_depend_on_the_task(name, role, expected):
    assert get_workload(name).module_index.select_role(role) == expected


def test_a_misspelled_target_suggests_the_nearest_pattern():
    with pytest.raises(InputError, match=r'matches no module. Nearest: "model.layers.\*.mlp"'):
        list_quantized_modules("llama", target="model.layer.*.mlp")
