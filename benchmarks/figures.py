"""The benchmarks' shared arguments, and the printing of a figure beside its target."""

import argparse
import os
from pathlib import Path
from typing import NamedTuple

PEERS = Path.home() / ".cache" / "nodemanager" / "peers"


class Figure(NamedTuple):
    """One measured value, with its target if it has one."""

    what: str
    value: float
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self):
        verdict = ""
        if self.at_most is not None:
            verdict = f"at most {self.at_most:g}: {'met' if self.value <= self.at_most else 'MISSED'}"
        if self.at_least is not None:
            verdict = f"at least {self.at_least:g}: {'met' if self.value >= self.at_least else 'MISSED'}"
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return f"  {self.what:<76}{value:>9} {self.unit:<6}{verdict}".rstrip()


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds catalog/, queues/ and traces/")
    parser.add_argument(
        "--peers",
        type=Path,
        default=PEERS,
        help="where the peers are installed, on first use (default: %(default)s)",
    )
    return parser


def show(title, figures):
    print(title, flush=True)
    for figure in figures:
        print(figure, flush=True)
    print(f"  (load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)\n", flush=True)


def run_alone(measure):
    show(measure.__doc__, measure(arguments(measure.__doc__).parse_args()))
