"""Derive TypeScript types and a docs page from the wire records. With `--check`, only compare."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from raylab_ext.records import wire

ROOT = Path(__file__).parent.parent
TYPES, PAGE = "ui/records/wire.ts", "docs/reference/records.md"
NOTICE = "Generated from raylab_ext/records/wire by `make generate`."

if "RAYLAB_DESCRIBE_RECORDS" not in os.environ:
    sys.exit("Run this with `make generate`, or the records will have no descriptions.")

Schema = dict[str, Any]


def definitions() -> dict[str, Schema]:
    models = [
        value
        for value in vars(wire).values()
        if isinstance(value, type) and issubclass(value, BaseModel)
        if value.__module__.startswith(wire.__name__) and value not in (wire.Record, wire.Request)
    ]
    _, schema = models_json_schema([(model, "serialization") for model in models])
    return {model.__name__: schema["$defs"][model.__name__] for model in models}


def typescript(records: dict[str, Schema]) -> str:
    for record in records.values():
        record["required"] = list(record["properties"])
        for name, field in record["properties"].items():
            field.pop("title", None)  # Or each field would become a type of its own.
            if "$ref" in field:
                record["properties"][name] = {"$ref": field["$ref"]}
    schema = {"title": "WireRecord", "anyOf": [{"$ref": f"#/$defs/{name}"} for name in records]}
    source = run(
        ["json2ts", "--no-additionalProperties", "--bannerComment", f"// {NOTICE}"],
        json.dumps({**schema, "$defs": records}),
    )
    return run(["prettier", "--stdin-filepath", TYPES], source)


def markdown(records: dict[str, Schema]) -> str:
    lines = [f"<!-- {NOTICE} -->", "", "# Records", "", "The JSON of [the routes](api.md#routes)."]
    for name, record in records.items():
        lines += ["", f"## {name}", "", record["description"], ""]
        lines += ["| Field | Type | Meaning |", "|---|---|---|"]
        for key, field in record["properties"].items():
            lines.append(f"| `{key}` | {type_name(field)} | {field.get('description', '')} |")
    return run(["prettier", "--stdin-filepath", PAGE], "\n".join(lines))


def type_name(field: Schema) -> str:
    match field:
        case {"$ref": str(reference)}:
            name = reference.rpartition("/")[2]
            return f"[{name}](#{name.lower()})"
        case {"anyOf": options}:
            return " or ".join(map(type_name, options))
        case {"enum": values}:
            return ", ".join(f"`{value}`" for value in values)
        case {"items": items}:
            return f"list of {type_name(items)}"
        case {"additionalProperties": values}:
            return f"map of {type_name(values)}"
    return str(field["type"])


def run(command: list[str], text: str) -> str:
    command[0] = str(ROOT / "node_modules/.bin" / command[0])
    return subprocess.check_output(command, input=text, text=True, cwd=ROOT)


def main() -> None:
    for name, render in (
        (TYPES, typescript),
        (PAGE, markdown),
    ):
        path, text = ROOT / name, render(definitions())
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{name} is out of date. Run: make generate")


if __name__ == "__main__":
    main()
