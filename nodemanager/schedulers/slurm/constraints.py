"""Parses `--constraint` expressions. One that cannot be modelled raises ValueError."""

import re
from collections import deque
from typing import NamedTuple

Alternatives = tuple[frozenset[str], ...]
"""Sets of features. A node qualifies if it has every feature of any one set."""
_ANY: Alternatives = (frozenset(),)
_TOKEN = re.compile(r"[&,|()\[\]]|[^&,|()\[\]]+")
_CLOSERS = {"(": ")", "[": "]"}
_MOST_ALTERNATIVES = 256
_MOST_TOKENS = 2000
_DEEPEST = 8


class Constraint(NamedTuple):
    """A parsed constraint."""

    every: Alternatives = _ANY
    """The features that every node of the job must have."""
    counted: tuple[tuple[Alternatives, int], ...] = ()
    """Further features, each with the number of the job's nodes that must have them (`a*2`)."""


def parse_constraint(text: str) -> Constraint:
    tokens = deque(_TOKEN.findall(text))
    if len(tokens) > _MOST_TOKENS:
        raise ValueError("its constraint is too long")
    constraint = _expression(tokens, 0) if tokens else Constraint()
    if tokens:
        raise ValueError("its constraint is malformed")
    return constraint


def both(left: Alternatives, right: Alternatives) -> Alternatives:
    """Return the alternatives that satisfy both `left` and `right`."""
    return _tidy([one | other for one in left for other in right])


def _expression(tokens: deque[str], depth: int) -> Constraint:
    """Parse terms joined by operators. Slurm reads from left to right: `&` binds no tighter than `|`."""
    left = _term(tokens, depth)
    while tokens and tokens[0] in "&,|":
        operator, right = tokens.popleft(), _term(tokens, depth)
        if operator != "|":
            left = Constraint(both(left.every, right.every), left.counted + right.counted)
        elif left.counted or right.counted:
            raise ValueError("its constraint mixes counts with `|`")
        else:
            left = Constraint(_tidy([*left.every, *right.every]))
    return left


def _term(tokens: deque[str], depth: int) -> Constraint:
    if not tokens or tokens[0] in "&,|)]" or depth > _DEEPEST:
        raise ValueError("its constraint is malformed")
    token = tokens.popleft()
    if token in _CLOSERS:
        term = _expression(tokens, depth + 1)
        if not tokens or tokens.popleft() != _CLOSERS[token]:
            raise ValueError("its constraint is malformed")
        count = tokens.popleft()[1:] if tokens and tokens[0].startswith("*") else ""
    else:
        name, _, count = token.partition("*")
        term = Constraint((frozenset({name}),))
    if not count:
        return term
    if term.counted or not re.fullmatch(r"[1-9]\d{0,5}", count):
        raise ValueError("its constraint has a malformed count")
    return Constraint(counted=((term.every, int(count)),))


def _tidy(alternatives: list[frozenset[str]]) -> Alternatives:
    if len(distinct := set(alternatives)) > _MOST_ALTERNATIVES:
        raise ValueError("its constraint has too many alternatives")
    return tuple(sorted(distinct, key=sorted))
