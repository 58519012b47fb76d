"""Times the released version's cycles, planner or replay. It imports nothing of this version."""

import json
import logging
import os
import sys
import time
from importlib import import_module
from pathlib import Path


def cycles(data, fleet):
    """Run the released daemon on the released stand-ins, whose nodes are as that version makes them."""
    cycle = import_module("benchmarks.cycle")
    with cycle.large_site(Path(data), **fleet) as site, cycle.stepping(site) as step:
        adoption, steady = step(), cycle.steady_cycles(site, step)
        site.age()
        return adoption, steady, step()


def adoption(data, fleet):
    cycle = import_module("benchmarks.cycle")
    with cycle.large_site(Path(data), **fleet) as site, cycle.stepping(site) as step:
        return step()


def planning(config, queue, runs):
    jobs = import_module("nodemanager.simulator.traces.plain").read_queue(Path(queue))
    for_queue, settings = import_module("nodemanager.simulator.preview").for_queue, _settings(config)
    return min(_cpu_s(for_queue, settings, jobs) for _ in range(runs))


def replay(config, trace, boot_s):
    """Return the CPU time for each job."""
    settings = _settings(config)
    jobs = import_module("nodemanager.simulator.study").Workload.read(Path(trace), settings).jobs
    return _cpu_s(import_module("nodemanager.simulator.replay").replay, jobs, settings, boot_s) / len(jobs)


def _settings(config):
    return import_module("nodemanager.configuration").load(Path(config))


def _cpu_s(work, *arguments):
    began = time.process_time()
    work(*arguments)
    return time.process_time() - began


source, name, arguments = json.load(sys.stdin)
os.chdir(source)
sys.path[0] = os.environ["PYTHONPATH"] = source
assert import_module("nodemanager").__file__.startswith(source)
import_module("nodemanager.cli").collect_garbage_seldom()
logging.disable(logging.ERROR)
function = {"cycles": cycles, "adoption": adoption, "planning": planning, "replay": replay}[name]
json.dump(function(*arguments), sys.stdout)
