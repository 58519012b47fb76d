"""Shows the demo: a live table under the log on a terminal, and the log alone elsewhere."""

import time

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from nodemanager.core.view import NodeView
from nodemanager.model.records import Kind
from nodemanager.model.wording import money
from nodemanager.policy.node.states import NodeState
from nodemanager.simulator.demo.story import Demo, Line

_FRAME_S = 0.1
_BAR_WIDTH = 8
_STATE_STYLES = {
    NodeState.BUSY: "green",
    NodeState.IDLE: "cyan",
    NodeState.DRAINING: "yellow",
    NodeState.TERMINATING: "red",
}
_KIND_STYLES = {None: "bold", Kind.CANCEL: "bold green", Kind.DRAIN: "yellow", Kind.GONE: "dim"}


def play(demo: Demo, console: Console, speed: float | None) -> None:
    """Run the demo to its end at `speed` modelled seconds a second, or at full speed if that is None."""
    began_mono, next_frame_mono = time.monotonic(), 0.0
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while not demo.over:
            for line in demo.advance():
                console.print(log_line(line), soft_wrap=not console.is_terminal)
            if speed:
                time.sleep(max(began_mono + demo.world.now / speed - time.monotonic(), 0))
            if console.is_interactive and time.monotonic() >= next_frame_mono:
                next_frame_mono = time.monotonic() + _FRAME_S
                live.update(_frame(demo), refresh=True)


def _minutes_and_seconds(seconds: float) -> str:
    return f"{int(seconds // 60):02}:{int(seconds % 60):02}"


def log_line(line: Line) -> Text:
    text = line.text if line.kind else f">> {line.text}"
    return Text.assemble(
        (_minutes_and_seconds(line.elapsed_s), "dim"), " ", (text, _KIND_STYLES.get(line.kind, ""))
    )


def _frame(demo: Demo) -> Group:
    view = demo.view()
    table = Table(box=None, pad_edge=False, header_style="underline", expand=True)
    for column, width in (("NODE", 17), ("SIZE", 6), ("STATE", 11), ("CPUS", _BAR_WIDTH)):
        table.add_column(column, width=width, no_wrap=True)
    table.add_column("WHY", ratio=1, no_wrap=True, overflow="ellipsis")
    for each in view.nodes:
        state = Text(each.state, _STATE_STYLES.get(each.state, "blue"))
        table.add_row(each.node.name, each.node.record.size, state, _cpu_bar(each), Text(each.reason))
    waiting = sum(job.copies for job in view.snapshot.waiting)
    price, currency = sum(each.node.record.price for each in view.nodes), view.settings.currency
    figures = (
        f" {_minutes_and_seconds(demo.world.now)}   "
        f"jobs: {waiting} waiting, {len(view.snapshot.running)} running   "
        f"nodes: {len(view.nodes)} at {money(price, currency)}/h   "
        f"bill: {money(demo.world.bill(), currency)} "
    )
    return Group(Text(), Text(figures, "reverse", no_wrap=True), table)


def _cpu_bar(each: NodeView) -> str:
    if (report := each.node.report) is None:
        return ""
    used = round(_BAR_WIDTH * (1 - report.free.cpus / report.machine.capacity.cpus))
    return "#" * used + "." * (_BAR_WIDTH - used)
