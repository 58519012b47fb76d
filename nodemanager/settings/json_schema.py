"""Builds the configuration file's JSON Schema, with which editors complete and check keys."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic.json_schema import models_json_schema

from nodemanager.settings.schema import SchedulerSettings, Section, Settings

Schema = dict[str, Any]


class Extensions(NamedTuple):
    """The sections that schedulers and providers define, by the scheduler's or provider's name."""

    schedulers: Mapping[str, type[Section]]
    clouds: Mapping[str, type[Section]]
    launches: Mapping[str, type[Section]]


def definitions(extensions: Extensions) -> tuple[dict[type, Schema], dict[str, Schema]]:
    """Return a reference to each section's schema, and the schemas that the references name."""
    sections: list[type[Section]] = [Settings, *(each for group in extensions for each in group.values())]
    references, top = models_json_schema([(section, "validation") for section in sections])
    return {section: reference for (section, _), reference in references.items()}, top["$defs"]


def json_schema(extensions: Extensions) -> Schema:
    references, defined = definitions(extensions)
    settings, pool, size = (defined[name]["properties"] for name in ("Settings", "Pool", "Size"))

    def chosen_by(key: str, sections: Mapping[str, type[Section]], default: str | None = None) -> Schema:
        cases = [
            {
                "if": {"properties": {key: {"const": name}}, "required": [] if name == default else [key]},
                "then": references[section],
            }
            for name, section in sections.items()
        ]
        choice = {"type": "object", "properties": {key: {"enum": list(sections)}}, "allOf": cases}
        return choice if default else {**choice, "required": [key]}

    def widen(properties: Schema, key: str, schema: Schema) -> None:
        properties[key] = {"description": properties[key]["description"], **schema}

    widen(settings, "scheduler", chosen_by("type", extensions.schedulers, SchedulerSettings().type))
    widen(
        settings,
        "clouds",
        {"type": "object", "additionalProperties": chosen_by("provider", extensions.clouds)},
    )
    # A schema cannot follow a pool's `cloud` to its provider; `check` does.
    widen(pool, "launch", {"anyOf": [references[section] for section in extensions.launches.values()]})
    widen(pool, "sizes", {"anyOf": [pool["sizes"], {"type": "string"}]})
    size["memory_mib"], size["scratch_gb"] = size["memory"], size["scratch"]
    defined["Size"]["required"].remove("memory")
    defined["Size"]["oneOf"] = [{"required": ["memory"]}, {"required": ["memory_mib"]}]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **defined.pop("Settings"),
        "title": "nodemanager configuration",
        "$defs": defined,
    }
