"""Launches and terminates VMs in parallel, for clouds whose calls take only one VM each."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from nodemanager.model.errors import CloudError, Denied, Refused
from nodemanager.model.vms import Vm, VmState

T = TypeVar("T")
R = TypeVar("R")

CALLS_AT_ONCE = 8


def launch_each(names: Sequence[str], create: Callable[[str], Vm], timeout_s: float) -> list[Vm]:
    """Create the VMs, and return those that were started.

    The first is created alone, so that a refusal costs one call. Later refusals make the launch partial.
    """
    first = create(names[0])
    rest, errors = _fan_out(create, names[1:], timeout_s, go_on_after=())
    for error in errors:
        if not isinstance(error, Refused):
            raise error
    return [first, *rest]


def terminate_each(vms: Sequence[Vm], delete: Callable[[Vm], object], timeout_s: float) -> None:
    """Delete the VMs. One that the cloud refuses to delete, such as a locked one, holds up no other."""
    urgent_first = sorted(vms, key=lambda vm: vm.state is VmState.TERMINATING)
    done, errors = _fan_out(delete, urgent_first, timeout_s, go_on_after=(Denied,))
    if errors:
        raise next((error for error in errors if not isinstance(error, Refused)), errors[0])
    if len(done) < len(vms):
        raise CloudError(f"only {len(done)} of {len(vms)} VMs could be terminated within {timeout_s:g} s")


def _fan_out(
    call: Callable[[T], R], items: Sequence[T], timeout_s: float, go_on_after: tuple[type[Exception], ...]
) -> tuple[list[R], list[Exception]]:
    """Call `call` for each item on several threads, and return the results and the errors.

    No call begins after `timeout_s`, or after an error that is not among `go_on_after`.
    """
    deadline_mono = time.monotonic() + timeout_s
    waiting = iter(list(enumerate(items)))
    results: dict[int, R] = {}
    errors: list[Exception] = []
    halt = threading.Event()

    def work() -> None:
        for index, item in waiting:
            if halt.is_set() or time.monotonic() > deadline_mono:
                return
            try:
                results[index] = call(item)
            except Exception as error:
                errors.append(error)
                if not isinstance(error, go_on_after):
                    halt.set()

    # Not an executor: its threads would delay the process's exit for as long as a call hangs.
    workers = [threading.Thread(target=work, daemon=True) for _ in items[:CALLS_AT_ONCE]]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return [results[index] for index in sorted(results)], errors
