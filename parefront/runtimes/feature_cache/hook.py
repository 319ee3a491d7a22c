"""Skipping the cached region of a torch denoiser, independently of the denoiser's own forward pass."""

from functools import partial

from torch import Tensor, nn

from parefront.models.hooks import HookOrder, MethodCall, add_hook
from parefront.models.tensors import bind_arguments, list_tensors
from parefront.runtimes.feature_cache.region_cache import RegionCache, ResidualStreams


class CacheHook:
    """On a cache hit, each module of the region returns a cached output and does not run."""

    def __init__(self, denoiser: nn.Module, cache: RegionCache) -> None:
        self._denoiser = denoiser
        self._cache = cache
        self._region = cache.region
        # The state of the current denoiser call.
        self._cached_outputs: list[object] | None = None  # On a hit, one for each skipped module.
        self._computed_outputs: list[object] = []  # On a miss in a UNet, likewise.
        self._first_block_input: Tensor | None = None
        self._streams: ResidualStreams | None = None

    def attach(self) -> None:
        add_hook(self._denoiser, "forward", self._run_denoiser, HookOrder.FEATURE_CACHE)
        if leading_blocks := self._region.leading:
            leading_blocks[0].register_forward_pre_hook(self._record_first_block_input, with_kwargs=True)
            leading_blocks[-1].register_forward_hook(self._look_up_block_outputs)
        for index, module in enumerate(self._region.skipped):
            add_hook(module, "forward", partial(self._run_or_skip_module, index), HookOrder.FEATURE_CACHE)

    def _run_denoiser(self, call_next: MethodCall, /, *args: object, **kwargs: object) -> object:
        try:
            if not self._region.leading:
                sample = bind_arguments(self._denoiser, args, kwargs)["sample"]
                self._cached_outputs = self._cache.look_up(len(sample))
            output = call_next(*args, **kwargs)
            if self._computed_outputs:
                self._cache.store(self._computed_outputs)
            return output
        finally:
            self._cached_outputs = self._first_block_input = self._streams = None
            self._computed_outputs = []

    def _record_first_block_input(
        self, _block: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]
    ) -> None:
        self._first_block_input = args[0] if args else kwargs["hidden_states"]

    def _look_up_block_outputs(
        self, _block: nn.Module, _args: object, output: Tensor | tuple[Tensor | None, ...]
    ) -> None:
        """On a hit, the last skipped block returns the cached streams, and the others repeat `output`."""
        assert self._first_block_input is not None
        self._streams = ResidualStreams(self._first_block_input, list_tensors(output))
        if streams := self._cache.look_up(len(self._first_block_input), self._streams):
            last_output = streams[0] if isinstance(output, Tensor) else (*output[: -len(streams)], *streams)
            repeated_outputs = [output] * (len(self._region.skipped) - 1)
            self._cached_outputs = [*repeated_outputs, last_output]

    def _run_or_skip_module(
        self, index: int, call_next: MethodCall, /, *args: object, **kwargs: object
    ) -> object:
        if self._cached_outputs is not None:
            return self._cached_outputs[index]
        output = call_next(*args, **kwargs)
        if not self._region.leading:
            self._computed_outputs.append(output)
        elif index == len(self._region.skipped) - 1:
            self._cache.store(list_tensors(output), self._streams)
        return output
