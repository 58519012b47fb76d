"""The real daemon on real Slurm, with a stream of jobs and a seeded administrator. Needs root."""

import argparse
import sys
import tempfile
from pathlib import Path

import pytest

from tests.soak.run import judge, soak
from tests.support import slurm_lab, socket_guard


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=5, help="how long the administrator works")
    parser.add_argument("--slurm", choices=list(slurm_lab.RELEASES), default=slurm_lab.NEWEST)
    parser.add_argument(
        "--out", type=Path, help="the folder for the records and logs; the default is a new one"
    )
    parser.add_argument(
        "--judge", type=Path, metavar="FOLDER", help="only judge an earlier run's records again"
    )
    options = parser.parse_args()
    folder = options.judge
    if folder is None:
        slurm_lab.release = options.slurm
        try:
            slurm_lab.require(slurm_lab.PROGRAMS + slurm_lab.ACCOUNTING_PROGRAMS)
            version = slurm_lab.version()
        except (pytest.skip.Exception, pytest.fail.Exception) as error:
            parser.error(f"{error}; bin/test installs the programs")
        folder = options.out or Path(tempfile.mkdtemp(prefix=f"soak-{options.seed}-"))
        print(f"Seed {options.seed} on Slurm {version}; the records and logs go to {folder}", flush=True)
        socket_guard.install()
        soak(options.seed, options.minutes, folder.absolute())
    violations, report = judge(folder)
    print(report, end="")
    return 1 if violations else 0


sys.exit(main())
