"""Measures the figures in docs/performance.md: `python -m benchmarks DATA [SECTION ...]`."""

import subprocess
import sys

from benchmarks.figures import arguments

SECTIONS = (
    *("cycle", "planning", "unlike", "mass_changes", "replay", "kubernetes", "predecessor"),
    *("power_saving", "footprint", "month", "lab_run", "workflows"),
)

parser = arguments(__doc__)
parser.add_argument("sections", nargs="*", help=f"some of {', '.join(SECTIONS)}; by default all")
options = parser.parse_args()
if unknown := set(options.sections).difference(SECTIONS):
    parser.error(f"there is no section {min(unknown)}; name some of {', '.join(SECTIONS)}")
for section in options.sections or SECTIONS:
    # Each has a process of its own, so that none pays for the memory that an earlier one has left.
    data = [] if section == "workflows" else [options.data]
    subprocess.run(
        [sys.executable, "-m", f"benchmarks.{section}", *data, "--peers", options.peers], check=True
    )
