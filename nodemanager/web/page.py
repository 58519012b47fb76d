"""Renders the status page. The HTML is complete as served; scripts only refresh it and draw the charts."""

from collections.abc import Sequence
from hashlib import blake2s
from http import HTTPStatus
from itertools import groupby
from operator import itemgetter
from urllib.parse import urlencode

from flask import Flask, render_template, request
from flask.typing import ResponseReturnValue

from nodemanager.api.handlers import ApiHandlers
from nodemanager.model.errors import InputError, JournalError, NodeManagerError
from nodemanager.model.wording import counted, some_of
from nodemanager.reports import Report, explanation, formatting
from nodemanager.reports.status import summary
from nodemanager.web.health import NO_ANSWER, health_of
from nodemanager.web.latest_spend import LatestSpend

_NODES_PER_PAGE = 20
_LONGEST_SEARCH = 200
_DECISIONS_READ, _DECISIONS_SHOWN = 300, 12
_MERGE_KEY = itemgetter("kind", "reason", "by")
_SPANS = ("1h", "6h", "24h", "7d", "30d")


def add_page(app: Flask, handlers: ApiHandlers) -> None:
    """Add the page's route. Its links are relative and lead to `/`, so a proxy may use any path prefix."""
    app.jinja_env.globals.update(
        money=formatting.money,
        formatting=formatting,
        explanation=explanation,
        counted=counted,
        some_of=some_of,
        link=_link,
        row_id=_row_id,
        SPANS=_SPANS,
        LONGEST_SEARCH=_LONGEST_SEARCH,
    )
    app.jinja_env.filters.update(span=formatting.span, number="{:,}".format)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    spend = LatestSpend(handlers)

    @app.get("/")
    def page() -> ResponseReturnValue:
        try:
            if subject := request.args.get("explain", "").strip():
                return _subject(handlers, subject)
            return _overview(handlers, spend)
        except NodeManagerError as error:
            html = render_template("no_answer.html", health=NO_ANSWER, error=error)
            return html, HTTPStatus.SERVICE_UNAVAILABLE


def _render(template: str, status: Report, **values: object) -> str:
    return render_template(template, status=status, health=health_of(status), **values)


def _overview(handlers: ApiHandlers, spend: LatestSpend) -> str:
    search, since = request.args.get("search", "")[:_LONGEST_SEARCH], request.args.get("since")
    status = handlers.answer("status", {"search": search}, by="")
    return _render(
        "overview.html",
        status,
        page=_page_of(status["nodes"]),
        spend=spend.get(),
        history=_history(handlers, _DECISIONS_SHOWN),
        search=search,
        since=since if since in _SPANS else _SPANS[0],
    )


def _page_of(nodes: Sequence[Report]) -> Report:
    """Return the page of nodes that was asked for, or the last one if the list has become too short for that.

    A refresh names the rows that are in sight in `keep`. Those stay, even if others have displaced them.
    """
    last_start = max(len(nodes) - 1, 0) // _NODES_PER_PAGE * _NODES_PER_PAGE
    start = max(request.args.get("offset", 0, int), 0)
    if start >= len(nodes):
        start = last_start
    end = min(start + _NODES_PER_PAGE, len(nodes))
    kept = set(request.args.getlist("keep"))
    return {
        "nodes": [node for index, node in enumerate(nodes) if start <= index < end or node["name"] in kept],
        "start": start,
        "end": end,
        "previous": max(start - _NODES_PER_PAGE, 0),
    }


def _subject(handlers: ApiHandlers, subject: str) -> ResponseReturnValue:
    status = summary(handlers.view())
    try:
        report = handlers.answer("explain", {"subject": subject}, by="")
    except NodeManagerError as error:
        is_absent = isinstance(error, InputError)
        # A daemon that stands by, or whose journal cannot be read, still has its own problems to show.
        if not (is_absent or isinstance(error, JournalError) or status["standby"]):
            raise
        html = _render("unknown.html", status, subject=subject, error=error, is_absent=is_absent)
        return html, HTTPStatus.NOT_FOUND if is_absent else HTTPStatus.SERVICE_UNAVAILABLE
    history = _history(handlers, _DECISIONS_READ, subject)
    return _render("subject.html", status, report=report, subject=subject, history=history)


def _history(handlers: ApiHandlers, limit: int, subject: str | None = None) -> Report:
    """Return recent decisions, the newest first, with consecutive ones of the same kind and reason merged.

    A journal that cannot be read gives an error text, so that the rest of the page still works.
    """
    try:
        report = handlers.answer("history", {"subject": subject, "limit": _DECISIONS_READ}, by="")
    except JournalError as error:
        return {"decisions": [], "error": str(error)}
    except InputError:  # The job is not known yet.
        return {"decisions": []}
    runs = (list(run) for _, run in groupby(reversed(report["decisions"]), _MERGE_KEY))
    merged = [run[0] | {"nodes": [name for each in run for name in each["nodes"]]} for run in runs]
    if report["more"]:
        merged[-1]["cut"] = True
    return {"decisions": merged[:limit], "more": report["more"] or len(merged) > limit}


def _link(**changes: object) -> str:
    """Return a link to the overview with some query arguments changed. Empty ones are left out."""
    arguments = {key: request.args.get(key) for key in ("search", "offset", "since")} | changes
    return f"./?{urlencode({key: value for key, value in arguments.items() if value})}"


def _row_id(*identity: object) -> str:
    """Return an element's id, by which a refresh knows a row again. Any text may go into it."""
    return f"row-{blake2s(ascii(identity).encode(), digest_size=6).hexdigest()}"
