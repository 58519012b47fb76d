"""Runs the operator's program, with one argument, JSON on its input and JSON on its output."""

import json
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from nodemanager.clouds import boot
from nodemanager.clouds.base import Account, Driver
from nodemanager.clouds.command import CommandLaunch, CommandSettings
from nodemanager.clouds.replies import scrub
from nodemanager.model.errors import CloudError, Denied, QuotaReached, SoldOut, Throttled
from nodemanager.model.vms import CLUSTER_TAG, LaunchRequest, ReasonCode, Vm, VmState

_REASON_CODES = {code.value: code for code in ReasonCode}
_REFUSALS = {"sold_out": SoldOut, "quota": QuotaReached, "throttled": Throttled, "denied": Denied}
_STATES = {state.value: state for state in VmState}


class _Outcome(NamedTuple):
    """The exit status of one run of the program, with its standard output and standard error."""

    status: int
    output: bytes
    complaint: bytes


class CommandDriver(Driver[CommandSettings, CommandLaunch]):
    """The driver that hands each call to the operator's program."""

    access_cure = "make the program answer `list` as docs/providers.md describes, when run as this user"

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self._listed: tuple[_Outcome | None, list[Vm]] = None, []
        """What the program printed for the last listing, and the VMs in that."""

    def list_vms(self) -> Sequence[Vm]:
        outcome = self._run("list", {"cluster": self.cluster})
        before, vms = self._listed
        if outcome != before:
            entries = self._entries("list", self._answer("list", outcome))
            vms = self._last_listing.replace(self._vms("list", list(filter(self._is_ours, entries))))
            self._listed = outcome, vms
        return vms

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        scripts = {name: boot.compose(request, boot.known_name(name)) for name in request.names}
        question: dict[str, object] = {
            "token": request.token,
            "size": request.offer.size,
            "tags": request.tags,
            "vms": [
                {"name": name, "boot_script": scripts[name], **request.joining.details_for(name)}
                for name in scripts
            ],
        }
        if request.least > 1:
            question["least"] = request.least
        if launch := self.launch_settings(request).model_dump(mode="json"):
            question["launch"] = launch
        entries = self._entries("launch", self._call("launch", question, [self.boot_script(request)]))
        if not all(map(self._is_ours, entries)):
            raise CloudError(f"{self._named('launch')} returned a VM without the tags that it was given")
        return self._vms("launch", entries)

    def terminate(self, vms: Sequence[Vm]) -> None:
        if vms:
            self._call("terminate", {"ids": [vm.id for vm in vms]})

    def console(self, vm: Vm) -> str:
        text = self._call("console", {"id": vm.id}).get("console") if self.settings.console else ""
        if not isinstance(text, str):
            raise CloudError(f"{self._named('console')} did not print the text under `console`")
        return text

    def boot_script(self, request: LaunchRequest) -> str:
        return boot.compose(request, boot.known_name(request.names[0]))

    def _named(self, verb: str) -> str:
        return f"`{self.settings.command[0]} {verb}`"

    def _call(self, verb: str, question: Mapping[str, object], secrets: Sequence[str] = ()) -> dict[str, Any]:
        return self._answer(verb, self._run(verb, question), secrets)

    def _answer(self, verb: str, outcome: _Outcome, secrets: Sequence[str] = ()) -> dict[str, Any]:
        """Return the program's answer. Raises the CloudError that its failure stands for."""
        status, output, complaint = outcome
        try:
            answer = json.loads(output.strip() or b"{}")
        except (ValueError, RecursionError):
            answer = None
        if not isinstance(answer, dict):
            if status == 0:
                raise CloudError(f"{self._named(verb)} printed something other than one JSON object")
            answer = {}
        if status == 0 and not answer.get("error"):
            return answer
        error = str(answer.get("error") or "")
        message = scrub(str(answer.get("message") or complaint.decode(errors="replace") or error), secrets)
        if status == 1 and error in _REFUSALS:
            raise _REFUSALS[error](f"{self._named(verb)} refused ({error}): {message}")
        ending = f"was ended by signal {-status}" if status < 0 else f"failed with status {status}"
        raise CloudError(f"{self._named(verb)} {ending}" + (f": {message}" if message else ""))

    def _run(self, verb: str, question: Mapping[str, object]) -> _Outcome:
        # Files, not pipes: a VM that the program leaves running may keep them open for ever.
        try:
            with _scratch_file() as stdin, _scratch_file() as stdout, _scratch_file() as stderr:
                stdin.write(json.dumps(question).encode())
                stdin.seek(0)
                process = subprocess.Popen(
                    [*self.settings.command, verb],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                )
                status = self._wait(process, verb)
                return _Outcome(status, _contents(stdout.fileno()), _contents(stderr.fileno()))
        except (FileNotFoundError, PermissionError) as error:
            raise Denied(f"cannot run {self._named(verb)}: {error.strerror}") from None
        except (OSError, ValueError) as error:
            raise CloudError(f"cannot run {self._named(verb)}: {error}") from None

    def _wait(self, process: subprocess.Popen[bytes], verb: str) -> int:
        try:
            return process.wait(self.settings.timeout)
        except subprocess.TimeoutExpired:
            # Under sudo we may not be allowed to kill the group. The outcome is unknown either way.
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            raise CloudError(f"{self._named(verb)} did not end within {self.settings.timeout:g} s") from None

    def _entries(self, verb: str, answer: Mapping[str, Any]) -> list[dict[str, Any]]:
        entries = answer.get("vms")
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise CloudError(f"{self._named(verb)} must print `vms`, a list of objects")
        return entries

    def _is_ours(self, entry: Mapping[str, Any]) -> bool:
        tags = entry.get("tags")
        if isinstance(tags, dict):
            return tags.get(CLUSTER_TAG) == self.cluster
        # Malformed tags that name us must lead to an error: skipping the VM would make it read as gone.
        return CLUSTER_TAG in str(tags) and self.cluster in str(tags)

    def _vms(self, verb: str, entries: Sequence[Mapping[str, Any]]) -> list[Vm]:
        for entry in entries:
            if fault := _fault(entry):
                which = scrub(str(entry.get("name") or entry.get("id") or "a VM"))
                raise CloudError(f"{self._named(verb)} printed {which} without {fault}")
        return list({vm.id: vm for vm in map(self._vm, entries)}.values())

    def _vm(self, entry: Mapping[str, Any]) -> Vm:
        state = _STATES.get(entry["state"].lower(), VmState.UNKNOWN)
        tags = {key: str(value) for key, value in entry["tags"].items()}
        vm = self.tagged_vm(
            str(entry["id"]),
            entry["name"],
            state,
            float(entry["launched_at"]),
            tags,
            reason=scrub(str(entry["reason"])) if entry.get("reason") else "",
            reason_code=_REASON_CODES.get(str(entry.get("reason_code")), ReasonCode.OTHER),
        )
        spot = vm.pool in self.pools and "spot" in self.pools[vm.pool].markets
        if vm.size and not spot:
            return vm
        return vm._replace(size=vm.size or str(entry.get("size") or ""), spot=spot)


def _scratch_file() -> IO[bytes]:
    """Return a nameless file. On Linux it is in memory, so that a full disk stops no termination."""
    with suppress(AttributeError, OSError):
        return os.fdopen(os.memfd_create("nodemanager"), "w+b")
    return TemporaryFile()


def _contents(descriptor: int) -> bytes:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


def _fault(entry: Mapping[str, Any]) -> str | None:
    """Return what a VM's entry lacks, or None if it is complete."""
    if type(entry.get("id")) not in (str, int) or entry["id"] == "":
        return "an `id`"
    for key in ("name", "state"):
        if not isinstance(entry.get(key), str) or not entry[key]:
            return f"a `{key}`"
    if type(entry.get("launched_at")) not in (int, float) or not 0 <= entry["launched_at"] < 1e11:
        return "`launched_at` in Unix seconds"
    return None if isinstance(entry["tags"], dict) else "`tags` as an object"
