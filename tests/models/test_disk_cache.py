"""The size-limited cache on disk."""

import math
from functools import partial

import torch

from parefront.models.disk_cache import DiskCache


def test_eviction_is_least_recently_used_and_a_corrupt_entry_is_recomputed(tmp_path):
    cache = DiskCache(tmp_path / "key", 100_000, torch.device("cpu"))
    computed_names = []

    def compute_entry(name):
        computed_names.append(name)
        return torch.zeros(10_000)

    for name in "abacab":
        cache.get_or_compute(name, partial(compute_entry, name))
    assert computed_names == list("abcb")
    (tmp_path / "key" / "b.parefront-cache").write_bytes(b"truncated")
    assert cache.get_or_compute("b", lambda: 7) == 7


def test_a_cached_tensor_from_another_gpu_loads_on_this_device(tmp_path, monkeypatch):
    cache = DiskCache(tmp_path / "key", math.inf, torch.device("cpu"))
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:7")
        cache.get_or_compute("entry", lambda: torch.ones(2))
    assert cache.get_or_compute("entry", lambda: torch.zeros(2)).tolist() == [1, 1]
