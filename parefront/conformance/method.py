"""The conformance suite of a `Method`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from parefront.compress.method import Method
from parefront.conformance.outputs import compute_model_outputs
from parefront.models.workload import Workload
from parefront.recipes.build import build_variant, create_checked_draft
from parefront.recipes.checkpoint.loading import load_variant
from parefront.recipes.checkpoint.saving import save_variant
from parefront.recipes.recipe import Recipe, resolve_recipe


def check_method(method: Method, workload: Workload, prerequisites: Sequence[Method] = ()) -> None:
    """Check that `method` has a repeatable effect, leaves the original unchanged, and survives saving.

    Args:
        method: An instance whose settings change the model.
        workload: A model that it supports.
        prerequisites: The methods that a recipe must list before it.
    """
    assert type(method).model_validate(method.to_spec()) == method, "to_spec loses a field."
    original_fingerprint = workload.compute_fingerprint()
    recipe = Recipe(apply=[*prerequisites, method])

    draft = create_checked_draft(workload, recipe, "recipe")
    unedited_draft = create_checked_draft(workload, Recipe(), "recipe")
    assert draft.freeze().compute_fingerprint() == unedited_draft.freeze().compute_fingerprint(), (
        "check edits the draft."
    )

    variant = build_variant(workload, resolve_recipe(recipe))
    outputs = compute_model_outputs(workload, variant.model)
    assert workload.compute_fingerprint() == original_fingerprint, "apply changes the original."
    assert outputs.isfinite().all(), "The outputs are not finite."

    baseline = build_variant(workload, resolve_recipe(Recipe(apply=prerequisites)))
    baseline_outputs = compute_model_outputs(workload, baseline.model)
    if method.preserves_output:
        assert outputs.allclose(baseline_outputs, atol=1e-4), (
            "preserves_output is set, but the outputs differ."
        )
    else:
        assert not outputs.equal(baseline_outputs), "apply has no effect on the outputs."

    rebuilt_model = build_variant(workload, resolve_recipe(recipe)).model
    assert compute_model_outputs(workload, rebuilt_model).equal(outputs), "A second build differs."
    with tempfile.TemporaryDirectory() as directory:
        save_variant(workload, variant, Path(directory))
        loaded_outputs = compute_model_outputs(workload, load_variant(Path(directory)))
    assert loaded_outputs.equal(outputs), "The saved variant differs. Set is_replayed, or implement restore."
