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
_MOST_FEATURES = 10_000
_MOST_TOKENS = 2000
_DEEPEST = 8


class Constraint(NamedTuple):
    """A parsed constraint."""

    every: Alternatives = _ANY
    """The features that every node of the job must have."""
    counted: tuple[tuple[Alternatives, int], ...] = ()
    """Those with further features, each with the number of the job's nodes that must have them (`a*2`)."""


def parse_constraint(text: str) -> Constraint:
    return _Parser(text).parse()


class _Parser:
    """Reads one constraint, with a bound on the work, since any user can write one."""

    def __init__(self, text: str) -> None:
        self._tokens = deque(_TOKEN.findall(text))
        self._features_left = _MOST_FEATURES

    def parse(self) -> Constraint:
        if len(self._tokens) > _MOST_TOKENS:
            raise ValueError("its constraint is too long")
        constraint = self._expression(0) if self._tokens else Constraint()
        if self._tokens:
            raise ValueError("its constraint is malformed")
        counted = ((_tidy(self._both(constraint.every, each)), count) for each, count in constraint.counted)
        return Constraint(_tidy(constraint.every), tuple(counted))

    def _both(self, left: Alternatives, right: Alternatives) -> Alternatives:
        """Return the alternatives that satisfy both `left` and `right`."""
        self._features_left -= len(right) * sum(map(len, left)) + len(left) * sum(map(len, right))
        if self._features_left < 0:
            raise ValueError(f"multiplying its constraint out takes over {_MOST_FEATURES:,} features")
        return _few_enough(tuple({one | other for one in left for other in right}))

    def _expression(self, depth: int) -> Constraint:
        """Parse terms joined by operators. Slurm reads from left to right: `&` binds no tighter than `|`."""
        tokens, left = self._tokens, self._term(depth)
        while tokens and tokens[0] in "&,|":
            operator, right = tokens.popleft(), self._term(depth)
            if operator != "|":
                left = Constraint(self._both(left.every, right.every), left.counted + right.counted)
            elif left.counted or right.counted:
                raise ValueError("its constraint mixes counts with `|`")
            else:
                left = Constraint(_few_enough(left.every + right.every))
        return left

    def _term(self, depth: int) -> Constraint:
        tokens = self._tokens
        if not tokens or tokens[0] in "&,|)]" or depth > _DEEPEST:
            raise ValueError("its constraint is malformed")
        token = tokens.popleft()
        if token in _CLOSERS:
            term = self._expression(depth + 1)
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


def _few_enough(alternatives: Alternatives) -> Alternatives:
    if len(alternatives) > _MOST_ALTERNATIVES:
        raise ValueError(f"its constraint has over {_MOST_ALTERNATIVES} alternatives")
    return alternatives


def _tidy(alternatives: Alternatives) -> Alternatives:
    return tuple(sorted(set(alternatives), key=sorted))
