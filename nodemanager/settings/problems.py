"""Turns validation errors into messages that name the key and the fix."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from nodemanager.files.text import quoted
from nodemanager.settings.document import Key

_MOST_DESCRIBED = 200
_MISSING = "is required; add it"
_MAPPING = "write `key: value` lines under it"
_LIST = "write a list, such as [a, b]"
_CURES = {
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "tuple_type": _LIST,
    "list_type": _LIST,
    "string_type": "write text, in quotes if need be",
    "path_type": "write a path",
    "int_type": "write a whole number",
    "int_parsing": "write a whole number",
    "int_from_float": "write a whole number",
    "float_type": "write a number, such as 0.25",
    "float_parsing": "write a number, such as 0.25, with a decimal point and no currency sign",
    "bool_type": "write true or false",
    "bool_parsing": "write true or false",
    "too_short": "needs at least {min_length}",
    "greater_than": "must be more than {gt:g}",
    "greater_than_equal": "must be at least {ge:,.0f}",
    "less_than": "must be less than {lt:g}",
    "less_than_equal": "must be at most {le:,.0f}",
    "literal_error": "write {expected}",
    "value_error": "{error}",
}


class ConfigProblem(NamedTuple):
    """One thing that is wrong with the configuration, and the key at which it is."""

    key: Key
    message: str

    def __str__(self) -> str:
        name = ".".join(str(step) if str(step).isprintable() else repr(step) for step in self.key)
        return f"{name[:200]}: {self.message}" if name else self.message


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the choice that the word most resembles, if any is close enough."""
    return next(iter(get_close_matches(word[:100].lower(), list(choices), 1, cutoff)), None)


def suggest(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if match := nearest(word, choices):
        return f"did you mean `{match}`?"
    return f"choose from {', '.join(choices)[:1000]}" if choices else "remove it"


def describe(error: ValidationError, model: type[BaseModel], prefix: Key = ()) -> list[ConfigProblem]:
    """Return a problem for each validation error.

    A misspelt key is reported once, and not also as the missing key that was meant.
    """
    problems, meant, missing = [], set[Key](), set[Key]()
    for details in error.errors(include_url=False)[:_MOST_DESCRIBED]:
        key = (*prefix, *(step for step in details["loc"] if step != "[key]"))
        if details["type"] == "extra_forbidden":
            owner, word = _section_at(model, details["loc"][:-1]), str(key[-1])
            meant.add((*key[:-1], nearest(word, owner.model_fields) or ""))
            problems.append(ConfigProblem(key, f"unknown key; {_where_instead(word, owner)}"))
        else:
            problems.append(ConfigProblem(key, _message(details)))
        if details["type"] == "missing":
            missing.add(key)
    misspelt = missing & meant
    return [problem for problem in problems if problem.key not in misspelt]


def sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the models that a field's type mentions."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from sections_in(argument)


def _message(details: ErrorDetails) -> str:
    if details["type"] == "missing":
        return _MISSING
    template = _CURES.get(details["type"])
    cure = template.format(**details.get("ctx", {})) if template else details["msg"].removeprefix("Input ")
    value = details["input"]
    # Text in the place of a mapping or list might be a secret, or a whole command line.
    shown = isinstance(value, str | int | float) and template not in (_MAPPING, _LIST)
    return f"{quoted(value)} will not do: {cure}" if shown and "@" not in str(value) else cure


def _section_at(model: type[BaseModel], key: Key) -> type[BaseModel]:
    steps = iter(key)
    for step in steps:
        if field := model.model_fields.get(str(step)):
            model = next(sections_in(field.annotation), model)
            if get_origin(field.annotation) is dict:
                next(steps, None)
    return model


def _where_instead(word: str, owner: type[BaseModel]) -> str:
    """Return advice on an unknown key: where it belongs, or what was probably meant."""
    if word[:1].isdecimal():
        return "within braces a comma begins another key, so write numbers with a decimal point"
    for name, field in owner.model_fields.items():
        if word in getattr(field.annotation, "model_fields", ()):
            return f"it belongs under `{name}`"
    return suggest(word, owner.model_fields)
