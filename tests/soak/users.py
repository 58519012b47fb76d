"""The seeded stream of jobs. It comes in bursts, with lulls in which the fleet should shrink."""

import random
import time

from tests.soak.administrator import choose
from tests.soak.site import USERS

SHAPES = (
    "",
    "-c <1|2|2|4|8>",
    "--mem=<1G|3G|10G>",
    "-N <2|2|3|1-2>",
    "-n <3|6>",
    "--exclusive",
    "--array=1-<3|6><|%2>",
    "-p gpu --gres=gpu:1",
    "-p <short|short,main> -t 2",
    "-C instancetype=<small|large>",
    "-L solver",
    "--begin=now+<10|30>",
    "--dependency=singleton",
)
EXTRAS = "<|-t 2|-t 5|-t 10-0> <|||--qos=high|--qos=low> <||-A biology> <||||--no-requeue>"
SCRIPTS = "<sleep|sleep|srun sleep> <0|2|5|10|20|45><||||; exit 1>"
PATIENCE_S = 150
"""Users cancel a job after this long, so that the queue does not fill with jobs that can never run."""


def submit_jobs(site, seed, ending):
    """Submit jobs until the event is set."""
    dice, submitted = random.Random(f"{seed}/jobs"), {}
    while True:
        for _ in range(dice.choice((3, 6, 12))):
            options = choose(f"{dice.choice(SHAPES)} {EXTRAS}", dice)
            if job := site.submit(dice.choice(USERS), options, choose(SCRIPTS, dice)):
                submitted[job] = time.monotonic()
            if ending.wait(dice.choice((0, 1, 2, 4))):
                return
        if old := [job for job, at in submitted.items() if time.monotonic() - at > PATIENCE_S]:
            site.do("user", f"scancel --quiet {' '.join(old)}")
            submitted = {job: at for job, at in submitted.items() if job not in old}
        if ending.wait(dice.choice((3, 10, 20, 50))):
            return
