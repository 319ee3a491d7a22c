"""The packing of 4-bit values."""

import pytest
import torch

from parefront.compress.schemes import pack_int4, unpack_int4


@pytest.mark.parametrize(("high_first", "expected"), [(False, [0x21, 0x0F]), (True, [0x12, 0xF0])])
def test_pack_int4_orders_nibbles_and_pads_odd_axis(high_first, expected):
    assert pack_int4(torch.tensor([1, 2, 15], dtype=torch.uint8), high_first).tolist() == expected


def test_unpack_int4_inverts_pack_int4():
    values = torch.arange(16, dtype=torch.uint8).view(2, 2, 4)
    assert unpack_int4(pack_int4(values)).equal(values)
