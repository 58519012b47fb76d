"""The status page. It is whole as served; its script only refreshes it and draws the charts."""

from http import HTTPStatus
from itertools import groupby
from operator import itemgetter
from urllib.parse import urlencode

from flask import Flask, render_template, request
from flask.typing import ResponseReturnValue

from nodemanager.api.handlers import ApiHandlers
from nodemanager.model.errors import InputError, JournalError
from nodemanager.reports import Report, explanation, formatting, listing

_NODES_A_PAGE = 20
_DECISIONS_READ, _DECISIONS_SHOWN = 300, 12
_GIST = itemgetter("kind", "reason", "by")
_SPANS = ("1h", "6h", "24h", "7d", "30d")


def add_page(app: Flask, desk: ApiHandlers) -> None:
    """All its links are relative and lead to `/`, so it works behind a proxy under any prefix."""
    app.jinja_env.globals.update(
        formatting=formatting, explanation=explanation, link=_link, STATES=listing.STATES[::-1], SPANS=_SPANS
    )
    app.jinja_env.filters.update(money=formatting.money, span=formatting.span, number="{:,}".format)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True

    @app.get("/")
    def page() -> ResponseReturnValue:
        if subject := request.args.get("explain", "").strip():
            return _subject(desk, subject)
        return _overview(desk)


def _overview(desk: ApiHandlers) -> str:
    search, offset = request.args.get("search", ""), max(request.args.get("offset", 0, int), 0)
    status = desk.answer("status", {"search": search, "offset": offset, "limit": _NODES_A_PAGE}, by="")
    return render_template(
        "overview.html",
        report=status,
        history=_history(desk, _DECISIONS_SHOWN),
        search=search,
        offset=offset,
        step=_NODES_A_PAGE,
        since=request.args.get("since", _SPANS[0]),
    )


def _subject(desk: ApiHandlers, subject: str) -> ResponseReturnValue:
    try:
        report = desk.answer("explain", {"subject": subject}, by="")
    except (InputError, JournalError) as error:
        status = desk.answer("status", {"limit": 0}, by="")
        return render_template("unknown.html", report=status, error=error), HTTPStatus.NOT_FOUND
    return render_template(
        "subject.html", report=report, subject=subject, history=_history(desk, _DECISIONS_READ, subject)
    )


def _history(desk: ApiHandlers, most: int, subject: str | None = None) -> Report:
    """The newest first, with a run of like decisions as one. A broken journal must not break the page."""
    try:
        report = desk.answer("history", {"subject": subject, "limit": _DECISIONS_READ}, by="")
    except JournalError as error:
        return {"decisions": [], "error": str(error)}
    runs = (list(run) for _, run in groupby(reversed(report["decisions"]), _GIST))
    merged = [run[0] | {"nodes": [name for each in run for name in each["nodes"]]} for run in runs]
    if report["more"]:
        merged[-1]["cut"] = True
    return {"decisions": merged[:most]}


def _link(**changes: object) -> str:
    """To this page, with other arguments."""
    arguments = {**request.args.to_dict(), **changes}
    return f"./?{urlencode({key: value for key, value in arguments.items() if value})}"
