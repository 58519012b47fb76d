"""The real daemon on real Slurm, with a stream of jobs and a seeded administrator. Needs root."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import pytest

from tests.soak.run import judge, soak
from tests.support import slurm_lab, socket_guard

SUITES = {"24.11": "trixie", "26.05": "forky"}
NEWER_SLURM = Path(slurm_lab.__file__).with_name("newer_slurm.sh")
_LAID_OVER = "SOAK_SLURM_IS_LAID_OVER"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=5, help="how long the administrator works")
    parser.add_argument("--slurm", choices=["22.05", *SUITES], help="the default is the installed version")
    parser.add_argument(
        "--out", type=Path, help="the folder for the records and logs; the default is a new one"
    )
    parser.add_argument(
        "--judge", type=Path, metavar="FOLDER", help="only judge an earlier run's records again"
    )
    options = parser.parse_args()
    folder = options.judge
    if folder is None:
        try:
            slurm_lab.require(slurm_lab.PROGRAMS + slurm_lab.ACCOUNTING_PROGRAMS)
        except (pytest.skip.Exception, pytest.fail.Exception) as error:
            parser.error(f"{error}; bin/test installs the programs")
        version = slurm_lab.version()
        if not version.startswith(options.slurm or ""):
            if options.slurm not in SUITES or _LAID_OVER in os.environ:
                parser.error(f"Slurm {options.slurm} was asked for, but {version} is what there is")
            argv = [NEWER_SLURM, SUITES[options.slurm], sys.executable, "-m", "tests.soak", *sys.argv[1:]]
            os.execve(NEWER_SLURM, argv, {**os.environ, _LAID_OVER: "1"})
        folder = options.out or Path(tempfile.mkdtemp(prefix=f"soak-{options.seed}-"))
        print(f"Seed {options.seed} on Slurm {version}; the records and logs go to {folder}", flush=True)
        socket_guard.install()
        soak(options.seed, options.minutes, folder.absolute())
    violations, report = judge(folder)
    print(report, end="")
    return 1 if violations else 0


sys.exit(main())
