"""`nodemanager demo`: shows the daemon at work on a modelled cluster."""

from typing import Annotated

import typer
from rich.console import Console

from nodemanager.model.errors import InputError
from nodemanager.settings.names import host_and_port
from nodemanager.settings.schema import Http
from nodemanager.simulator.demo.screen import log_line, play
from nodemanager.simulator.demo.story import Demo

WATCHABLE_SPEED = 25.0
WEB_SPEED = 5.0

SpeedOption = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help=f"Modelled seconds per second; by default {WATCHABLE_SPEED:g} on a terminal, else full speed.",
    ),
]
WebOption = Annotated[
    bool,
    typer.Option(
        "--web",
        help=f"Serve the status page, with faults and recoveries, at speed {WEB_SPEED:g} until Ctrl-C.",
    ),
]
ListenOption = Annotated[str, typer.Option(metavar="HOST:PORT", help="The address on which --web listens.")]


def demo(speed: SpeedOption = None, web: WebOption = False, listen: ListenOption = "127.0.0.1:8989") -> None:
    """Watch the real daemon serve a burst of jobs, on a modelled Slurm and a modelled cloud.

    The demo needs no set-up, calls no cloud, leaves no file, and ends by itself.
    """
    console = Console(highlight=False)
    if web:
        _serve(console, listen, speed or WEB_SPEED)
        return
    story = Demo()
    print("The real daemon, on a modelled Slurm and cloud. Times are minutes:seconds.", flush=True)
    play(story, console, speed or (WATCHABLE_SPEED if console.is_interactive else None))
    print("", *story.summary(), sep="\n")
    print("\nTry your own job history with `nodemanager simulate`, or begin with `nodemanager init`.")


def _serve(console: Console, listen: str, speed: float) -> None:
    from nodemanager.simulator.demo.web import serve  # Flask is slow to import.

    try:
        host_and_port(listen)
    except ValueError as error:
        raise InputError(f"--listen: {error}") from None
    serve(
        Http(listen=listen),
        speed,
        announce=lambda url: print(f"The status page is at {url} until Ctrl-C.", flush=True),
        show=lambda line: console.print(log_line(line), soft_wrap=True),
    )
