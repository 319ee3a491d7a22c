"""Estimating the loss and the savings of each option in each group of modules."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

import torch
from torch import Tensor, nn

from parefront.compress import METHODS, Quantize
from parefront.compress.custom import apply_method
from parefront.compress.draft import Draft
from parefront.compress.method import Method
from parefront.compress.method_config import Phase
from parefront.compress.output_errors import estimate_output_errors
from parefront.compress.quantize.simulated import simulate_quantization
from parefront.core.errors import UnsupportedError
from parefront.core.hashing import compute_digest
from parefront.core.progress import track_progress
from parefront.measure.plan import SensitivityProbe
from parefront.measure.recipe_costs import RecipeCost
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.module_index import select_outermost
from parefront.models.tensors import list_tensors, observe_modules
from parefront.models.workload import Workload
from parefront.recipes.recipe import Recipe
from parefront.results.records import SensitivityEffect
from parefront.runtimes.registry import RUNTIMES

type EffectKey = tuple[int, str]  # The index of a probe, and one of its groups.


@dataclass
class _AppliedOption:
    """A probe's option, applied to some of its groups in a float copy of the model."""

    probe_index: int
    draft: Draft
    methods: list[Method] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)


@dataclass
class _TimedBuild:
    """The methods that one timed variant adds to the base recipe, and the effects that it covers."""

    methods: list[Method] = field(default_factory=list)
    keys: list[EffectKey] = field(default_factory=list)


@dataclass(frozen=True)
class _Analysis:
    """The results of the float drafts. It references none of them, so they are freed before timing."""

    losses: dict[EffectKey, float]
    changed_layers: dict[EffectKey, set[str]]
    work_by_layer: dict[str, float]
    builds: list[_TimedBuild]

    def get_work(self, keys: list[EffectKey]) -> float:
        """Return the work of the layers that `keys` change, each counted once."""
        layer_names = {name for key in keys for name in self.changed_layers[key]}
        return sum(self.work_by_layer[name] for name in layer_names)


@torch.no_grad()
def estimate_effects(
    workload: Workload,
    base: Recipe,
    probes: list[SensitivityProbe],
    measure_costs: Callable[[list[Recipe]], list[RecipeCost]],
) -> list[SensitivityEffect]:
    """Return the effect of adding each probe's option to `base`, for each group that supports it.

    Losses are first-order estimates from backward passes. An option is timed once, in all its groups
    together, and its savings are divided among the groups in proportion to their work.
    """
    analysis = _analyze_probes(workload, base, probes)
    recipes = [base.model_copy(update={"apply": (*base.apply, *build.methods)}) for build in analysis.builds]
    base_cost, *costs = measure_costs([base, *recipes])

    savings_per_work: dict[int, tuple[float, float]] = {}  # By probe: the latency fraction, and megabytes.
    for build, cost in zip(analysis.builds, costs, strict=True):
        total_work = analysis.get_work(build.keys) or 1
        latency_saving = 1 - cost.relative_latency / base_cost.relative_latency
        saved_mb = base_cost.size_mb - cost.size_mb
        for probe_index, _ in build.keys:
            savings_per_work[probe_index] = latency_saving / total_work, saved_mb / total_work

    effects = []
    for probe_index, probe in enumerate(probes):
        for group in probe.groups:
            key = probe_index, group
            if key not in analysis.changed_layers:
                continue
            work = analysis.get_work([key])
            latency_rate, size_rate = savings_per_work[probe_index]
            effects.append(
                SensitivityEffect(
                    option=probe.option,
                    group=group,
                    loss=analysis.losses.get(key, 0),
                    latency_saving=latency_rate * work,
                    saved_mb=size_rate * work,
                )
            )
    return effects


def _analyze_probes(workload: Workload, base: Recipe, probes: list[SensitivityProbe]) -> _Analysis:
    base_draft = _create_float_draft(workload, base)
    module_index = workload.module_index
    modules_by_group = {
        group: _select_outermost_modules(workload, group) for probe in probes for group in probe.groups
    }
    options: list[_AppliedOption] = []
    for probe_index, probe in enumerate(track_progress(probes, "Applying each option")):
        options += _apply_probe(base_draft, probe_index, probe)

    def iterate_alternatives(
        name: str, args: tuple[object, ...], kwargs: dict[str, object], output: object
    ) -> Iterator[tuple[EffectKey, object]]:
        for option in options:
            for group in option.groups:
                if name in modules_by_group[group]:
                    yield (option.probe_index, group), _run_module(option.draft, name, args, kwargs, output)

    observed_modules = set[str]().union(*modules_by_group.values())
    losses = estimate_output_errors(base_draft, observed_modules, iterate_alternatives)
    work_by_layer = _estimate_layer_work(base_draft)
    changed_layers = {}
    for option in options:
        draft = option.draft
        changed_modules = [*draft.quantization.schemes, *draft.edited, *draft.dropped]
        layer_names = module_index.get_descendants(changed_modules) & work_by_layer.keys()
        for group in option.groups:
            changed_layers[option.probe_index, group] = layer_names & module_index.select([group], "within")
    return _Analysis(losses, changed_layers, work_by_layer, _group_into_builds(workload, options, probes))


def _group_into_builds(
    workload: Workload, options: list[_AppliedOption], probes: list[SensitivityProbe]
) -> list[_TimedBuild]:
    """All layers of a decoder run on one kernel, so a quantization scheme is timed once for all targets."""
    builds: dict[int | str, _TimedBuild] = defaultdict(_TimedBuild)
    for probe_index, partitions in groupby(options, lambda option: option.probe_index):
        option = next(partitions)  # One partition is timed, and its rate applies to all groups.
        if workload.defaults.shares_quantized_kernel and isinstance(option.methods[0], Quantize):
            build = builds[compute_digest(probes[probe_index].option | {"target": "", "exclude": ""})]
        else:
            build = builds[probe_index]
        build.methods += option.methods
        build.keys += [(probe_index, group) for group in option.groups]
    return list(builds.values())


def _create_float_draft(workload: Workload, base: Recipe) -> Draft:
    """Apply only the smoothing of `base`, which changes the quantization error and nothing else."""
    draft = Draft(workload, RUNTIMES[base.runtime])
    for method in base.apply:
        if method.phase is Phase.WEIGHTS and method.family == "quantization":
            apply_method(draft, method)
            draft.history.edits.append(method.to_spec())
    return draft


def _apply_probe(base_draft: Draft, probe_index: int, probe: SensitivityProbe) -> Iterator[_AppliedOption]:
    """Yield copies of `base_draft` that together have the option in each group that supports it."""
    if METHODS[probe.option["method"]].removes_modules:  # One draft cannot lose all of them.
        partitions = [probe.groups[::2], probe.groups[1::2]]
    else:
        partitions = [probe.groups]
    for groups in filter(None, partitions):
        draft = Draft(base_draft.workload, base_draft.runtime, parent=base_draft)
        option = _AppliedOption(probe_index, draft)
        # One ratio over several groups would rank them against each other.
        scopes = [[group] for group in groups] if "ratio" in probe.option else [groups]
        for scope in scopes:
            (method,) = Recipe.parse({"apply": [probe.option | {"within": scope}]}, "study").apply
            try:
                method.check(draft)
                apply_method(draft, method)
            except UnsupportedError:
                continue
            option.methods.append(method)
            option.groups += scope
        simulate_quantization(draft)
        if option.groups:
            yield option


def _select_outermost_modules(workload: Workload, group: str) -> set[str]:
    module_index = workload.module_index
    names = select_outermost(module_index.select([group], "within"))
    return set(filter(module_index.is_in_backbone, names))


def _run_module(
    draft: Draft, name: str, args: tuple[object, ...], kwargs: dict[str, object], base_output: object
) -> object:
    """Return the output of the module `name` of `draft`, or of what replaces it if it was dropped."""
    if name in draft.modules:
        return draft.modules[name](*args, **kwargs)
    if name in draft.module_index.stacked_blocks:  # A dropped block is the identity.
        inputs = list_tensors([*args[:1], kwargs.get("hidden_states"), *args[1:], *kwargs.values()])
        return [
            next(tensor for tensor in inputs if tensor.shape == output.shape)
            for output in list_tensors(base_output)
        ]
    parent_name, _, attribute = name.rpartition(".")
    if parent_name in draft.modules:
        return getattr(draft.modules[parent_name], attribute)(*args, **kwargs)
    return base_output


def _estimate_layer_work(draft: Draft) -> dict[str, float]:
    """A denoiser's layer costs in proportion to its multiplications, and a decoder's to its weights."""
    layers = draft.layers(draft.get_backbone_modules(nn.Module))
    work_by_layer = {name: float(layer.weight.numel()) for name, layer in layers.items()}

    def count_multiplications(name: str, _: Tensor, output: Tensor) -> None:
        work_by_layer[name] = output.numel() * layers[name].weight[0].numel()

    if denoiser := draft.workload.find(Denoiser):
        with observe_modules(layers.items(), count_multiplications):
            draft.backbone(**denoiser.get_example_call())
    return work_by_layer
