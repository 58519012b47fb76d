"""Generates the manual's page on the configuration file from the settings themselves."""

import json
from collections.abc import Collection, Iterator
from importlib.resources import files

from nodemanager.files import tables, text
from nodemanager.files.units import format_duration
from nodemanager.settings import catalog, document
from nodemanager.settings.json_schema import Extensions, Schema, definitions
from nodemanager.settings.schema import CloudSettings, SchedulerSettings, Section, Settings

_KINDS = {"string": "text", "integer": "whole number", "number": "number", "boolean": "true or false"}


def reference(extensions: Extensions) -> str:
    """Return the text of docs/configuration.md."""
    references, defined = definitions(extensions)
    page = _Page(defined)
    parts = list(page.tables("The top level", "", references[Settings]))
    for name, section in extensions.schedulers.items():
        title = f"`scheduler` with `type: {name}`"
        parts += page.tables(title, "scheduler.", references[section], _inherited(section, SchedulerSettings))
    for name, section in extensions.clouds.items():
        title = f"`clouds.NAME` with `provider: {name}`"
        parts += page.tables(title, "clouds.NAME.", references[section], _inherited(section, CloudSettings))
        parts += page.tables(
            "`launch`", "launch.", references[extensions.launches[name]], suffix=f" for `{name}`"
        )
    return (
        (files(__package__) / "reference.md")
        .read_text(encoding="utf-8")
        .format(
            keys="\n\n".join(parts),
            settings_mib=text.MAX_SETTINGS_BYTES // text.MIB,
            json_mib=text.MAX_JSON_BYTES // text.MIB,
            table_mib=text.MAX_TABLE_BYTES // text.MIB,
            block_kib=text.BLOCK_BYTES // 1024,
            line_chars=text.MAX_LINE_CHARS,
            gzip_ratio=text.MAX_GZIP_RATIO,
            depth=document.MAX_DEPTH,
            values=document.MAX_VALUES,
            characters=document.MAX_CHARACTERS,
            sizes=catalog.MAX_SIZES,
            title_lines=tables.MAX_TITLE_LINES,
        )
    )


def _inherited(section: type[Section], base: type[Section]) -> list[str]:
    """Return the keys that the base's table already has right. A section may give one another default."""
    own = section.model_fields
    return [
        key
        for key, field in base.model_fields.items()
        if key in ("type", "provider") or own[key].default == field.default
    ]


class _Page:
    """Renders the schema's sections as Markdown tables, each only once."""

    def __init__(self, defined: dict[str, Schema]) -> None:
        self._defined = defined
        self._shown: set[str] = set()

    def tables(
        self, title: str, prefix: str, reference: Schema, skip: Collection[str] = (), suffix: str = ""
    ) -> Iterator[str]:
        """Yield this section's table, and then those of the sections inside it that have none yet.

        `suffix` ends the title of each.
        """
        section = self._resolve(reference)
        properties = {key: each for key, each in section.get("properties", {}).items() if key not in skip}
        inner = [
            (prefix + key + steps, found)
            for key, each in properties.items()
            for steps, found in self._sections_in(each)
            if found["$ref"] not in self._shown
        ]
        self._shown.update(found["$ref"] for _, found in inner)
        rows = [self._row(key, each, key in section.get("required", ())) for key, each in properties.items()]
        if rows:
            head = ["| Key | Value | Default | Meaning |", "|---|---|---|---|"]
            yield "\n".join([f"### {title}{suffix}", "", *head, *rows])
        elif section.get("additionalProperties") is True:
            yield f"### {title}{suffix}\n\n{section['description']}"
        for path, found in inner:
            yield from self.tables(f"`{path}`", f"{path}.", found, suffix=suffix)

    def _resolve(self, schema: Schema) -> Schema:
        return self._defined[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def _sections_in(self, schema: Schema, steps: str = "") -> Iterator[tuple[str, Schema]]:
        if "$ref" in schema and "properties" in self._resolve(schema):
            yield steps, schema
        for choice in schema.get("anyOf", ()):
            yield from self._sections_in(choice, steps)
        if "items" in schema:
            yield from self._sections_in(schema["items"], f"{steps}[]")
        for named in schema.get("patternProperties", {}).values():
            yield from self._sections_in(named, f"{steps}.NAME")

    def _row(self, key: str, schema: Schema, required: bool) -> str:
        kind = self._kind(schema)
        default = "required" if required else _format_default(schema.get("default"), kind)
        meaning = " ".join(schema.get("description", "").split())
        cells = [cell.replace("|", r"\|") for cell in (f"`{key}`", kind, default, meaning)]
        return f"| {' | '.join(cells)} |"

    def _kind(self, schema: Schema) -> str:
        schema = self._resolve(schema)
        if "anyOf" in schema:
            return " or ".join(self._kind(each) for each in schema["anyOf"] if each.get("type") != "null")
        if "enum" in schema or "const" in schema:
            return " or ".join(f"`{choice}`" for choice in schema.get("enum") or [schema["const"]])
        if schema.get("type") == "array":
            return f"list of {self._kind(schema.get('items', {}))}"
        if schema.get("type") == "object":
            return "section" if "properties" in schema else "mapping"
        if schema.get("format") == "path":
            return "path"
        return str(schema.get("x-kind") or _KINDS.get(str(schema.get("type")), "anything"))


def _format_default(default: object, kind: str) -> str:
    if default in (None, [], "") or isinstance(default, dict):
        return ""
    if isinstance(default, list):
        return ", ".join(_format_default(each, kind) for each in default)
    if isinstance(default, int | float) and "duration" in kind:
        return f"`{format_duration(default)}`"
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"
