"""Stable digests of JSON data. They name stored files, so their values must never change."""

import hashlib
import json
from collections.abc import Iterable

_DIGEST_LENGTH = 16


def compute_digest(data: object) -> str:
    """Return a hexadecimal digest of the JSON of `data`, independent of the order of its keys.

    A value that is not JSON is hashed by its `str`. Convert a model to a dict first if its digest is stored.
    """
    return hashlib.sha256(_encode_json(data)).hexdigest()[:_DIGEST_LENGTH]


def compute_nested_digest(groups: Iterable[Iterable[object]]) -> str:
    """Return `compute_digest` of `groups` as a list of lists, without holding its JSON in memory."""
    hasher = hashlib.sha256(b"[")
    for group_index, group in enumerate(groups):
        hasher.update(b", [" if group_index else b"[")
        for item_index, item in enumerate(group):
            if item_index:
                hasher.update(b", ")
            hasher.update(_encode_json(item))
        hasher.update(b"]")
    hasher.update(b"]")
    return hasher.hexdigest()[:_DIGEST_LENGTH]


def _encode_json(data: object) -> bytes:
    return json.dumps(data, sort_keys=True, default=str).encode()
