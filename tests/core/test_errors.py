"""Classification of errors."""

import pytest

from parefront.core.errors import is_internal
from parefront.data.splits import normalize_text


def test_a_programming_error_in_another_subpackage_is_internal():
    with pytest.raises(AttributeError) as error_info:
        normalize_text(None)
    assert is_internal(error_info.value)


def test_a_programming_error_outside_the_package_is_not_internal():
    with pytest.raises(AttributeError) as error_info:
        raise AttributeError
    assert not is_internal(error_info.value)
