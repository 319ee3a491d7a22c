"""Loading a model from the hub's cache."""

from helpers import get_workload


def test_the_weights_of_the_original_are_aligned():
    model = get_workload("distilbert/distilgpt2").model  # Its file stores the weights at an odd offset.
    assert {weight.data_ptr() % 64 for weight in model.parameters()} == {0}
