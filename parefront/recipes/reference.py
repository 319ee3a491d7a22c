"""The reference of the methods and the JSON Schema of a recipe, both generated from the classes."""

import inspect
import json

import yaml
from pydantic.json_schema import JsonSchemaValue

from parefront.compress import METHODS
from parefront.compress.method import Method, TargetedMethod
from parefront.runtimes.registry import RUNTIMES

_INTRODUCTION = """\
# Methods

`parefront methods` prints this page from the code, and with `--schema` a JSON Schema for editors.
[Recipes](recipes.md) explains targets and runtimes, and [benchmarks](benchmarks.md) has the results."""


def create_json_schema() -> JsonSchemaValue:
    method_schemas = []
    for name, method in METHODS.items():
        schema = method.model_json_schema()
        schema["properties"] = {key: _add_shorthands(field) for key, field in schema["properties"].items()}
        schema["properties"]["method"] = {"const": name}
        method_schemas.append(schema | {"required": ["method", *schema.get("required", ())]})
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Parefront recipe",
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "runtime": {"enum": list(RUNTIMES)},
            "apply": {"type": "array", "items": {"oneOf": method_schemas}},
        },
    }


def _add_shorthands(schema: JsonSchemaValue) -> JsonSchemaValue:
    """Accept a list of one as its item, and a duration as text."""
    if "items" in schema:
        return {"anyOf": [schema["items"], schema], "description": schema.get("description", "")}
    if schema.get("title") == "Budget" and "anyOf" in schema:
        return schema | {"anyOf": [*schema["anyOf"], {"type": "string"}]}
    return schema


def format_reference() -> str:
    """Return the Markdown page of all methods."""
    sections = [_format_method(name, method) for name, method in METHODS.items()]
    return "\n\n".join([_INTRODUCTION, *sections]) + "\n"


def _format_method(name: str, method: type[Method]) -> str:
    tasks = method.requires.task if method.requires else "language and diffusion"
    summary = f"For {tasks} models, in the family {method.family}."
    if issubclass(method, TargetedMethod):
        summary += " It takes `target`, `within` and `exclude`."
    example = yaml.safe_dump({"method": name, **method.example}, default_flow_style=True, sort_keys=False)
    paragraphs = [f"## `{name}`", inspect.getdoc(method), summary, f"```yaml\n- {example.strip()}\n```"]
    fields = method.model_json_schema()["properties"]
    rows = [
        _format_field(key, field) for key, field in fields.items() if key not in TargetedMethod.model_fields
    ]
    if rows:
        paragraphs.append("\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows]))
    return "\n\n".join(filter(None, paragraphs))


def _format_field(key: str, schema: JsonSchemaValue) -> str:
    choices = ", ".join(f"`{choice}`" for choice in schema.get("enum", ()))
    meaning = " ".join(filter(None, [f"{choices}." if choices else "", schema.get("description")]))
    default = json.dumps(schema["default"]).strip('"') if "default" in schema else "required"
    return f"| `{key}` | {'' if default in ('null', '[]') else default} | {meaning} |"
