"""The YAML dialect of recipes and studies."""

import contextlib
import re
from collections.abc import Hashable
from pathlib import Path
from typing import override

import yaml

from parefront.core.errors import InputError
from parefront.core.filesystem import read_text

_MAX_FILE_MB = 1
_MAX_VALUE_COUNT = 200_000
_MAX_DEPTH = 30
_FLOAT_TAG = "tag:yaml.org,2002:float"
_INT_TAG = "tag:yaml.org,2002:int"
_NUMBER_PATTERN = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?$")


class _Loader(yaml.SafeLoader):
    """A loader that rejects duplicate keys and oversized documents."""

    @override
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, object]:
        seen_keys: set[str] = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.MarkedYAMLError(None, None, f'"{key.value}" is given twice', key.start_mark)
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)

    @override
    def construct_document(self, node: yaml.Node) -> object:
        _check_expanded_size(node)
        return super().construct_document(node)


class Dumper(yaml.SafeDumper):
    """A dumper that quotes every string that `read_yaml` would parse as a number."""


def _check_expanded_size(root: yaml.Node) -> None:
    """Raise RecursionError past a limit. A few aliases can expand to billions of values, so expand them."""
    stack = [(root, 0)]
    value_count = 0
    while stack:
        node, depth = stack.pop()
        value_count += 1
        if value_count > _MAX_VALUE_COUNT or depth > _MAX_DEPTH:
            raise RecursionError
        if isinstance(node, yaml.MappingNode):
            stack.extend((child, depth + 1) for pair in node.value for child in pair)
        elif isinstance(node, yaml.SequenceNode):
            stack.extend((child, depth + 1) for child in node.value)


def _construct_number(loader: _Loader, node: yaml.ScalarNode) -> object:
    """Parse a decimal number. YAML 1.1 would read 010 as octal, and 2:4 as sexagesimal."""
    text = loader.construct_scalar(node).replace("_", "")
    for number_type in (int, float):
        with contextlib.suppress(ValueError):
            return number_type(text)
    return node.value


for _yaml_class in (_Loader, Dumper):
    _yaml_class.add_implicit_resolver(_FLOAT_TAG, _NUMBER_PATTERN, list("-+.0123456789"))
for _tag in (_FLOAT_TAG, _INT_TAG):
    _Loader.add_constructor(_tag, _construct_number)


def read_yaml(path: Path) -> object:
    """Return the document in `path`. Raise InputError if it is empty, malformed or past a limit."""
    try:
        data = yaml.load(read_text(path, _MAX_FILE_MB), _Loader)
    except RecursionError:
        raise InputError(
            f"{path} is over {_MAX_DEPTH} levels deep, "
            f"or has over {_MAX_VALUE_COUNT:,} values with its aliases expanded."
        ) from None
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else "?"
        hint = ' Put roles and globs in quotes, as in "@mlp".' if re.search("'@'|alias", str(error)) else ""
        raise InputError(f"{path}, line {line_number}: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError) as error:  # An invalid date such as 2027-13-01 raises ValueError.
        raise InputError(f"{path} is not YAML: {str(error).splitlines()[0]}.") from None
    if data is None:
        raise InputError(f"{path} is empty.")
    return data
