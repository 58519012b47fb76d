"""Renders the status page. The HTML is complete as served; scripts only refresh it and draw the charts."""

from http import HTTPStatus
from itertools import groupby
from operator import itemgetter
from urllib.parse import urlencode

from flask import Flask, render_template, request
from flask.typing import ResponseReturnValue

from nodemanager.api.handlers import ApiHandlers
from nodemanager.model.errors import InputError, JournalError
from nodemanager.reports import Report, explanation, formatting, listing

_NODES_PER_PAGE = 20
_DECISIONS_READ, _DECISIONS_SHOWN = 300, 12
_MERGE_KEY = itemgetter("kind", "reason", "by")
_SPANS = ("1h", "6h", "24h", "7d", "30d")


def add_page(app: Flask, handlers: ApiHandlers) -> None:
    """Add the page's route. Its links are relative and lead to `/`, so a proxy may use any path prefix."""
    app.jinja_env.globals.update(
        money=formatting.money,
        formatting=formatting,
        explanation=explanation,
        link=_link,
        STATES=listing.STATES[::-1],
        SPANS=_SPANS,
    )
    app.jinja_env.filters.update(span=formatting.span, number="{:,}".format)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True

    @app.get("/")
    def page() -> ResponseReturnValue:
        if subject := request.args.get("explain", "").strip():
            return _subject(handlers, subject)
        return _overview(handlers)


def _overview(handlers: ApiHandlers) -> str:
    search, offset = request.args.get("search", ""), max(request.args.get("offset", 0, int), 0)
    status = handlers.answer("status", {"search": search, "offset": offset, "limit": _NODES_PER_PAGE}, by="")
    return render_template(
        "overview.html",
        report=status,
        history=_history(handlers, _DECISIONS_SHOWN),
        search=search,
        offset=offset,
        step=_NODES_PER_PAGE,
        since=request.args.get("since", _SPANS[0]),
    )


def _subject(handlers: ApiHandlers, subject: str) -> ResponseReturnValue:
    try:
        report = handlers.answer("explain", {"subject": subject}, by="")
    except (InputError, JournalError) as error:
        status = handlers.answer("status", {"limit": 0}, by="")
        return render_template("unknown.html", report=status, error=error), HTTPStatus.NOT_FOUND
    return render_template(
        "subject.html", report=report, subject=subject, history=_history(handlers, _DECISIONS_READ, subject)
    )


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
    return {"decisions": merged[:limit]}


def _link(**changes: object) -> str:
    """Return a link to this page with some query arguments changed. Empty ones are left out."""
    arguments = {**request.args.to_dict(), **changes}
    return f"./?{urlencode({key: value for key, value in arguments.items() if value})}"
