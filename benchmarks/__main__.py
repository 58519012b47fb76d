"""Measures every figure in docs/performance.md: `python -m benchmarks DATA`."""

from benchmarks import (
    cycle,
    footprint,
    lab_run,
    month,
    planning,
    power_saving,
    predecessor,
    unlike,
    workflows,
)
from benchmarks.figures import arguments, show

options = arguments(__doc__).parse_args()
for benchmark in (cycle, planning, unlike, predecessor, power_saving, footprint, month, lab_run, workflows):
    show(benchmark.measure.__doc__, benchmark.measure(options))
