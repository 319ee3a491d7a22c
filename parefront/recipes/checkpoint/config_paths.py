"""Removing local paths from saved configs. Libraries note them under keys such as _name_or_path."""

import json
from pathlib import Path

from pydantic import JsonValue

from parefront.core.redaction import shorten_path


def remove_paths_from_configs(directory: Path) -> None:
    for path in [*directory.rglob("*config.json"), *directory.rglob("model_index.json")]:
        config = json.loads(path.read_bytes())
        if (shortened_config := shorten_config_paths(config)) != config:
            path.write_text(json.dumps(shortened_config, indent=2), encoding="utf-8")


def shorten_config_paths(config: dict[str, JsonValue]) -> dict[str, JsonValue]:
    shortened_config = dict(config)
    for key, value in config.items():
        if isinstance(value, dict):
            shortened_config[key] = shorten_config_paths(value)
        elif isinstance(value, str) and key.endswith(("_path", "_file", "_dir")):
            shortened_config[key] = shorten_path(value)
    return shortened_config
