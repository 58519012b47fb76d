"""Times the released version's planner, or its replay. It imports that version, and nothing of this one."""

import json
import logging
import sys
import time
from importlib import import_module
from pathlib import Path

question = json.load(sys.stdin)
sys.path.insert(0, question["source"])
assert import_module("nodemanager").__file__.startswith(question["source"])
import_module("nodemanager.cli").collect_garbage_seldom()
logging.disable(logging.ERROR)
settings = import_module("nodemanager.configuration").load(Path(question["config"]))
if "queue" in question:
    jobs = import_module("nodemanager.simulator.traces.plain").read_queue(Path(question["queue"]))
    work, arguments = import_module("nodemanager.simulator.preview").for_queue, (settings, jobs)
else:
    jobs = import_module("nodemanager.simulator.study").Workload.read(Path(question["trace"]), settings).jobs
    work, arguments = import_module("nodemanager.simulator.replay").replay, (jobs, settings, question["boot"])
times = []
for _ in range(question["runs"]):
    began = time.process_time()
    work(*arguments)
    times.append(time.process_time() - began)
json.dump({"seconds": min(times), "jobs": len(jobs)}, sys.stdout)
