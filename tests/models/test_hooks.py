import copy
import inspect

import pytest
import torch
from torch import nn

from parefront.models.hooks import HookOrder, add_hook, replace_method

ONE = torch.ones(())


def add_one(call_next, inputs):
    return call_next(inputs) + 1


def double(call_next, inputs):
    return call_next(inputs) * 2


@pytest.mark.parametrize("is_outer_added_first", [False, True])
def test_hooks_nest_by_order_not_by_time(is_outer_added_first):
    module, hooks = nn.Identity(), [(add_one, HookOrder.COMPILE), (double, HookOrder.GUIDANCE)]
    for hook, order in reversed(hooks) if is_outer_added_first else hooks:
        add_hook(module, "forward", hook, order)
    assert module(ONE) == 4


def test_an_inner_hook_is_removed_alone():
    module = nn.Identity()
    inner_handle = add_hook(module, "forward", add_one)
    add_hook(module, "forward", double)
    inner_handle.remove()
    assert module(ONE) == 2


def test_removing_the_last_hook_leaves_no_attribute():
    module = nn.Identity()
    with add_hook(module, "forward", add_one):
        assert module(ONE) == 2
    assert "forward" not in vars(module)


def test_a_replacement_runs_below_the_hooks_and_outlives_them():
    module = nn.Identity()
    with add_hook(module, "forward", double):
        replace_method(module, "forward", torch.neg)
        assert module(ONE) == -2
    assert module(ONE) == -1


def test_a_hooked_method_keeps_its_signature():
    module = nn.Linear(1, 1)
    expected = inspect.signature(module.forward)
    add_hook(module, "forward", double)
    assert inspect.signature(module.forward) == expected


def test_a_deep_copy_runs_its_own_weights_through_the_hooks():
    source = nn.Linear(1, 1, bias=False)
    add_hook(source, "forward", double)
    module = copy.deepcopy(source)
    nn.init.constant_(module.weight, 5)
    assert module(ONE[None]) == 10
