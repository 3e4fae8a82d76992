"""Writes schemas/*.json from ExportConfig and Manifest. Run it after changing either."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from export_sdk.bundle.manifest import REQUIRED, Manifest
from export_sdk.cli.export import command
from export_sdk.options.config import ExportConfig

FOLDER = Path(__file__).resolve().parents[1] / "schemas"


class _Untitled(GenerateJsonSchema):
    """A generator that keeps the order of fields, and does not repeat their names as titles."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value


class _Stored(_Untitled):
    """A generator for what `to_json` writes: JSON has no NaN or infinity, so those are text."""

    def float_schema(self, schema: Any) -> Any:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": "^(nan|-?inf)$"}


def _schema(kind: type, generator: type[GenerateJsonSchema], title: str, description: str) -> dict[str, Any]:
    generated = TypeAdapter(kind).json_schema(schema_generator=generator)
    return {"$schema": generator.schema_dialect, **generated, "title": title, "description": description}


def config_schema() -> dict[str, Any]:
    """A key is a field's name or its flag's, and has the flag's help."""
    description = "The options of `export`. Relative paths start at the file's folder."
    schema = _schema(ExportConfig, _Untitled, "export-sdk config", description)
    keys = schema["properties"]
    for option in command.params:
        if option.name in keys:
            keys[option.name]["description"] = getattr(option, "help", None) or "Default: the reference model."
            keys.setdefault(option.opts[0].lstrip("-"), {"$ref": f"#/properties/{option.name}"})
    keys["no_dlc"] = keys["no-dlc"] = {"description": "true is dlc = false.", "type": "boolean"}
    keys["$schema"] = {"type": "string"}
    return schema | {"additionalProperties": False}


def batch_schema() -> dict[str, Any]:
    """The top level and each model's table have the config's keys; only the top level says where to write."""
    config = config_schema()
    destinations = ("out_dir", "out-dir", "junit", "$schema")
    keys = {key: {"$ref": f"#/properties/{key}"} for key in config["properties"] if key not in destinations}
    models = {
        "description": "The options of each model, under the name of its folder. They win over the top level's.",
        "type": "object",
        "minProperties": 1,
        "additionalProperties": {"type": "object", "properties": keys, "additionalProperties": False},
    }
    return config | {
        "title": "export-sdk batch file",
        "description": "Options for all models, and a table for each. Relative paths start at the file's folder.",
        "properties": config["properties"] | {"models": models},
        "required": ["models"],
    }


def manifest_schema() -> dict[str, Any]:
    description = "Later releases may add keys; readers pass over those that they do not know."
    schema = _schema(Manifest, _Stored, "export-sdk bundle manifest", description)
    return schema | {"required": ["schema_version", *schema["required"], *REQUIRED]}


def schemas() -> dict[str, dict[str, Any]]:
    return {"config": config_schema(), "batch": batch_schema(), "manifest": manifest_schema()}


if __name__ == "__main__":
    for name, schema in schemas().items():
        (FOLDER / f"{name}.schema.json").write_text(json.dumps(schema, indent=2) + "\n", "utf-8")
