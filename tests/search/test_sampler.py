"""The sampler and the trial store, with synthetic objectives in place of a model."""

import optuna
import pytest
from studies import create_record

from parefront import InputError
from parefront.core.errors import UnsupportedError
from parefront.results.records import SensitivityEffect
from parefront.search.in_memory_study import InMemoryStudy
from parefront.search.knapsack import Knapsack, create_probes
from parefront.search.sampler import ParetoSampler, SpaceExhaustedError
from parefront.search.space import SearchSpace
from parefront.search.storage import TrialStore
from parefront.search.surrogate import Surrogate

OBJECTIVES = {"latency_s": False, "kl": False}
SIX_RECIPES = {
    "runtime": {"choice": ["eager", "onnx"]},
    "apply": [{"method": "quantize", "weights": {"choice": ["int8", "int4"]}, "optional": True}],
}
ONE_RANGE = {"apply": [{"method": "sparsify", "ratio": {"range": [0.1, 0.9]}}]}
TWO_RANGES = {"apply": [*ONE_RANGE["apply"], {"method": "smooth", "alpha": {"range": [0.1, 1.0]}}]}


def create_space(template):
    return SearchSpace(template, lambda *_: ["h.0", "h.1", "h.2"])


def create_sampler(template, effects=()):
    space = create_space(template)
    surrogate = Surrogate(space, Knapsack(space, effects, gain_is_size=False), OBJECTIVES, lambda _: [])
    return ParetoSampler(surrogate, start_entries=[], seed=0)


def create_optuna_study(template):
    return optuna.create_study(directions=["minimize", "minimize"], sampler=create_sampler(template))


def compute_length_objectives(recipe):
    return 1 + len(str(recipe.to_spec())), 0.1


def compute_distance_objectives(recipe):
    """Both objectives are lowest at ratio=0.37 and alpha=0.8."""
    distance = abs(recipe.apply[0].ratio - 0.37) + abs(recipe.apply[1].alpha - 0.8)
    return 1 + distance, 0.01 + distance


def compute_ratio_objectives(recipe):
    return 1 - recipe.apply[0].ratio, recipe.apply[0].ratio


class SyntheticSearch:
    """Runs and stores trials as the runner does."""

    def __init__(self, output_directory, template=SIX_RECIPES, **identity):
        self.store = TrialStore(output_directory, None, {"recipe": template} | identity, OBJECTIVES)
        self.study = InMemoryStudy(create_sampler(template), OBJECTIVES, self.store.trials)

    def run_trials(self, max_count=99, check_recipe=None, compute_objectives=compute_length_objectives):
        recipes = []
        while len(recipes) < max_count and (pending_trial := self.study.ask(check_recipe)):
            recipe = pending_trial.proposal.recipe
            metrics = dict(zip(OBJECTIVES, compute_objectives(recipe), strict=True), seconds=1)
            attributes = {"name": "trial", "figures": metrics, "seconds": 1}
            trial = self.study.tell(pending_trial, attributes, violations={"kl<=1": 0})
            self.store.add_trial(trial, create_record("trial", 1, 0))
            recipes.append(recipe)
        return recipes


def load_stored_trials(output_directory):
    return optuna.load_study(study_name="parefront", storage=f"sqlite:///{output_directory}/study.db").trials


def test_the_first_proposals_are_the_predicted_knee_at_several_values_of_a_range():
    template = {
        "apply": [
            {"method": "sampler", "steps": {"range": [2, 12]}},
            {"method": "quantize", "per": "block", "weights": {"choice": ["none", "int8", "int4"]}},
        ]
    }
    losses = {"int8": [1, 1e-5, 1e-5], "int4": [9, 1, 1]}
    latency_savings = {"int8": 0.2, "int4": 0.21}
    effects = [
        SensitivityEffect(
            option=probe.option,
            group=group,
            loss=loss,
            latency_saving=latency_savings[probe.option["weights"]],
            saved_mb=0,
        )
        for probe in create_probes(create_space(template))
        for group, loss in zip(probe.groups, losses[probe.option["weights"]], strict=True)
    ]
    study = InMemoryStudy(create_sampler(template, effects), OBJECTIVES, [])
    proposals = [study.ask().proposal for _ in range(6)]
    assert [proposal.source for proposal in proposals] == [
        "start",
        "sweep",
        "sweep",
        "start",
        "start",
        "start",
    ]
    methods = [proposal.recipe.apply for proposal in proposals if proposal.source == "start"]
    assert {(quantize.weights, quantize.within) for _, quantize in methods} == {("int8", ("h.1", "h.2"))}
    assert [sampler.steps for sampler, _ in methods] == [2, 7, 4, 10]


def test_each_family_is_measured_at_two_strengths_after_the_first_start_point(tmp_path):
    entries = [
        {"method": "quantize", "weights": {"choice": ["int8", "int4"]}, "optional": True},
        {"method": "drop_heads", "ratio": {"range": [0.1, 0.5]}, "optional": True},
        {"method": "narrow_mlp", "ratio": {"range": [0.1, 0.5]}, "optional": True},
    ]

    def reject_drop_heads(recipe):
        if any(method.method == "drop_heads" for method in recipe.apply):
            raise UnsupportedError("drop_heads is unavailable")

    recipes = SyntheticSearch(tmp_path, {"apply": entries}).run_trials(4, reject_drop_heads)
    method_names = [[method.method for method in recipe.apply] for recipe in recipes]
    assert method_names == [["quantize"], ["narrow_mlp"]] * 2


def test_every_recipe_is_proposed_once_and_then_the_space_is_exhausted(tmp_path):
    recipes = SyntheticSearch(tmp_path).run_trials()
    assert len(recipes) == len(set(recipes)) == 6
    assert SyntheticSearch(tmp_path).run_trials() == []


def test_unsupported_recipes_cost_no_trial(tmp_path):
    def reject_onnx(recipe):
        if recipe.runtime == "onnx":
            raise UnsupportedError("onnx is unavailable")

    recipes = SyntheticSearch(tmp_path).run_trials(check_recipe=reject_onnx)
    assert [recipe.runtime for recipe in recipes] == ["eager"] * 3
    with pytest.raises(InputError, match=r"No recipe of this study can be built.*onnx is unavailable"):
        SyntheticSearch(tmp_path / "other", {"runtime": "onnx"}).run_trials(check_recipe=reject_onnx)


def test_the_surrogate_finds_the_optimum_of_both_objectives(tmp_path):
    search = SyntheticSearch(tmp_path, TWO_RANGES)
    recipes = search.run_trials(16, compute_objectives=compute_distance_objectives)
    assert min(compute_distance_objectives(recipe)[0] for recipe in recipes) < 1.06


def test_an_interrupted_trial_is_not_stored_and_is_proposed_again_on_resume(tmp_path):
    search = SyntheticSearch(tmp_path, ONE_RANGE)
    search.run_trials(5, compute_objectives=compute_ratio_objectives)
    interrupted_trial = search.study.ask()
    assert [trial.state.name for trial in load_stored_trials(tmp_path)] == ["COMPLETE"] * 5
    assert SyntheticSearch(tmp_path, ONE_RANGE).study.ask().proposal == interrupted_trial.proposal


def test_a_cancelled_trial_is_proposed_again(tmp_path):
    search = SyntheticSearch(tmp_path, ONE_RANGE)
    search.run_trials(5, compute_objectives=compute_ratio_objectives)
    cancelled_trial = search.study.ask()
    search.study.cancel_trial(cancelled_trial)
    assert search.study.pending_count == 0
    assert search.study.ask().proposal == cancelled_trial.proposal


def test_a_stored_trial_has_the_released_attributes_and_only_its_active_parameters(tmp_path):
    SyntheticSearch(tmp_path).run_trials()
    trials = load_stored_trials(tmp_path)
    for trial in trials:
        assert trial.user_attrs.keys() == {"name", "figures", "seconds", "recipe_key", "source"}
        assert trial.system_attrs.keys() == {"constraints:kl<=1", "fixed_params", "parefront:record"}
        assert trial.system_attrs["fixed_params"] == trial.params
    assert {"runtime": "onnx", "0.quantize": False} in [trial.params for trial in trials]


def test_a_resume_names_only_the_differences_that_invalidate_trials(tmp_path):
    SyntheticSearch(tmp_path, threads=2, metrics={"kl": "1", "mine": "1"}).run_trials(1)
    SyntheticSearch(tmp_path, ONE_RANGE, threads=2, metrics={"kl": "1", "other": "1"})
    with pytest.raises(InputError, match=r"differs in threads, metrics.mine\."):
        SyntheticSearch(tmp_path, threads=4, metrics={"kl": "1", "mine": "2"})


def test_a_plain_optuna_study_samples_distinct_points_through_suggest_float():
    def compute_objectives(trial):
        trial.suggest_int("outside_the_space", 5, 7)
        ratio = trial.suggest_float("0.sparsify.ratio", 0.1, 0.9)
        return 1 - ratio, ratio

    study = create_optuna_study(ONE_RANGE)
    study.optimize(compute_objectives, n_trials=8)
    ratios = [trial.params["0.sparsify.ratio"] for trial in study.trials]
    assert len(set(ratios)) == 8
    assert ratios == [round(ratio, 2) for ratio in ratios]  # An independent sample would not be rounded.
    assert {trial.params["outside_the_space"] for trial in study.trials} <= {5, 6, 7}


def test_a_plain_optuna_study_tries_every_recipe_once_through_suggest_recipe():
    study = create_optuna_study(SIX_RECIPES)
    recipes = []

    def compute_objectives(trial):
        recipes.append(study.sampler.suggest_recipe(trial).recipe)
        return compute_length_objectives(recipes[-1])

    with pytest.raises(SpaceExhaustedError):
        study.optimize(compute_objectives, n_trials=7)
    assert len(recipes) == len(set(recipes)) == 6
