"""The shape of every value that the journal stores, so that a damaged one is found when it is read.

The checks only raise; callers go on with the value as it was stored. They use pydantic's core, because
`status` reads the journal and pydantic itself is slow to import.
"""

import math
from collections.abc import Callable
from typing import get_type_hints
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic_core import CoreSchema, SchemaValidator, ValidationError, core_schema

from nodemanager.model.records import Kind, NodeRecord, Series

TEXT = core_schema.is_instance_schema(str)
FLAG = core_schema.bool_schema(strict=True)
COUNT = core_schema.int_schema(strict=True, ge=0)
NUMBER = core_schema.float_schema(strict=True, allow_inf_nan=False)
AMOUNT = core_schema.float_schema(strict=True, ge=0, allow_inf_nan=False)
TIME = core_schema.float_schema(strict=True, ge=0, le=2e11, allow_inf_nan=False)
"""A Unix time that `datetime` can show, or a duration."""
TIME_OR_NEVER = core_schema.union_schema([TIME, core_schema.float_schema(strict=True, ge=math.inf)])

or_none = core_schema.nullable_schema
list_of = core_schema.list_schema


def row(*items: CoreSchema) -> CoreSchema:
    return core_schema.tuple_schema(list(items))


def by_name(value: CoreSchema) -> CoreSchema:
    return core_schema.dict_schema(TEXT, value)


def optional(shape: CoreSchema) -> CoreSchema:
    """Return the shape of a field that may be absent."""
    return core_schema.with_default_schema(shape, default=None)


def fields(closed: bool = False, /, **shapes: CoreSchema) -> CoreSchema:
    """Return the shape of an object with these fields. Unless it is closed, it may have others."""
    named = {name: core_schema.typed_dict_field(shape) for name, shape in shapes.items()}
    return core_schema.typed_dict_schema(named, extra_behavior="forbid" if closed else "ignore")


def _checker(shape: CoreSchema) -> Callable[[object], None]:
    """Return a function that raises ValueError, naming the wrong part, if a value lacks the shape."""
    validator = SchemaValidator(shape)

    def check(value: object) -> None:
        try:
            validator.validate_python(value)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))[:100]
            raise ValueError(f"{place!r}: {first['msg']}" if place else first["msg"]) from None

    return check


def _node_record() -> CoreSchema:
    """Return the shape of NodeRecord, from its types, so that a new field is checked too."""
    by_type: dict[object, CoreSchema] = {str: TEXT, bool: FLAG, int: COUNT, float: TIME}
    by_type |= {str | None: or_none(TEXT), float | None: or_none(TIME)}
    by_type[tuple[tuple[float, float], ...]] = list_of(row(TIME, AMOUNT))
    shapes = {}
    for name, hint in get_type_hints(NodeRecord).items():
        shape = by_type.get(hint, core_schema.any_schema())
        shapes[name] = optional(shape) if name in NodeRecord._field_defaults else shape
    return fields(True, **shapes)


def _known_zone(name: str) -> None:
    try:
        if name.upper() != "UTC":
            ZoneInfo(name)
    except (ZoneInfoNotFoundError, OSError):
        raise ValueError("there is no such time zone") from None


_SUMMARY = fields(
    cluster=TEXT,
    at=TIME,
    currency=optional(TEXT),
    timezone=core_schema.no_info_after_validator_function(_known_zone, TEXT),
    problems=list_of(
        fields(
            level=TEXT,
            message=TEXT,
            since=or_none(TIME),
            until=or_none(TIME),
            cost=optional(or_none(NUMBER)),
            cure=optional(or_none(TEXT)),
        )
    ),
    problems_left_out=optional(COUNT),
    max_nodes=COUNT,
    max_price_per_hour=or_none(AMOUNT),
    budget=core_schema.union_schema(
        [
            fields(spent=AMOUNT, limit=core_schema.none_schema(), committed=AMOUNT, resets_at=TIME),
            fields(spent=AMOUNT, limit=AMOUNT, committed=AMOUNT, left=AMOUNT, resets_at=TIME),
        ]
    ),
    account_budgets=optional(list_of(fields(account=TEXT, limit=AMOUNT, spent=AMOUNT))),
    pools=list_of(
        fields(
            name=TEXT,
            node_count=COUNT,
            states=by_name(COUNT),
            price_per_hour=AMOUNT,
            min_nodes=COUNT,
            max_nodes=or_none(COUNT),
            paused=FLAG,
        )
    ),
    running=COUNT,
    waiting=by_name(COUNT),
    queue=list_of(
        fields(verdict=TEXT, reason=TEXT, setting=TEXT, count=COUNT, jobs=list_of(TEXT), users=list_of(TEXT))
    ),
    jobs_left_out=optional(COUNT),
)
"""The fields of the stored status that commands read while the daemon is down."""

_STAMPED = fields(mono=NUMBER, unix=TIME)
"""A value with the time of its storing. core/clocks.py checks the value itself."""

_FACTS = {
    "backoffs": _STAMPED,
    "clocks": _STAMPED,
    "claims": _STAMPED,
    "size rechecks": _STAMPED,
    "repair pauses": _STAMPED,
    "identity": fields(cluster=TEXT, clouds=by_name(TEXT), accounts=optional(by_name(by_name(TEXT)))),
    "lease name": TEXT,
    "inherited spend": row(TIME, NUMBER, TIME),
    "account work": row(TIME, by_name(AMOUNT)),
    "boot": TIME,
    "size": fields(cpus=core_schema.float_schema(strict=True, gt=0, le=1e9), memory_mib=AMOUNT, of=TEXT),
    "run times": row(TEXT, TEXT, or_none(TIME), list_of(row(TIME, TIME), min_length=1)),
    "reclaimed jobs": list_of(row(TEXT, COUNT, TIME)),
    "pauses": list_of(row(or_none(TEXT), or_none(TIME), TEXT, TEXT, TIME)),
    "rollout": core_schema.int_schema(strict=True, ge=1),
    "orders": by_name(
        fields(hold=optional(or_none(TIME_OR_NEVER)), retire=optional(row(TEXT, or_none(TEXT))))
    ),
    "last standings": list_of(row(TEXT, TEXT, FLAG, FLAG, list_of(TEXT))),
    "last summary": _SUMMARY,
}
"""The shape of each kind of fact, by its key up to the first `/`. Every new kind needs an entry."""

FACTS = {kind: _checker(shape) for kind, shape in _FACTS.items()}
SAMPLES = {
    Series.FLEET: _checker(list_of(NUMBER, min_length=7)),
    Series.WORK: _checker(row(TIME, list_of(row(TEXT, TEXT, TEXT, TEXT, AMOUNT)))),
}
check_node = _checker(_node_record())
check_decision = _checker(
    row(
        TIME,
        core_schema.literal_schema([kind.value for kind in Kind]),
        TEXT,
        list_of(TEXT),
        list_of(TEXT),
        TEXT,
    )
)
check_job = _checker(
    row(TEXT, TIME, TIME, TEXT, TEXT, TEXT, or_none(TIME), list_of(TEXT), COUNT, AMOUNT),
)
check_job_cost = _checker(row(TEXT, TIME, AMOUNT))
check_time = _checker(TIME)
_check_text = _checker(TEXT)


def check_fact(key: str, value: object) -> None:
    """Check a fact. One of an unknown kind passes, because a later release may have written it."""
    _check_text(key)
    if check := FACTS.get(key.partition("/")[0]):
        check(value)
