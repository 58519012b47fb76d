"""Measures the figures in docs/performance.md: `python -m benchmarks DATA [SECTION ...]`."""

from importlib import import_module

from benchmarks.figures import arguments, show

SECTIONS = (
    *("cycle", "planning", "unlike", "replay", "kubernetes", "predecessor"),
    *("power_saving", "footprint", "month", "lab_run", "workflows"),
)

parser = arguments(__doc__)
parser.add_argument("sections", nargs="*", help=f"some of {', '.join(SECTIONS)}; by default all")
options = parser.parse_args()
if unknown := set(options.sections).difference(SECTIONS):
    parser.error(f"there is no section {min(unknown)}; name some of {', '.join(SECTIONS)}")
for section in options.sections or SECTIONS:
    measure = import_module(f"benchmarks.{section}").measure
    show(measure.__doc__, measure(options))
