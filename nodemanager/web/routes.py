"""Every route but the page's own."""

from http import HTTPStatus
from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, request
from flask.typing import ResponseReturnValue
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from werkzeug.exceptions import HTTPException

from nodemanager.api.handlers import ORDERS, QUESTIONS, ApiHandlers
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.reports.cost_table import cost_csv
from nodemanager.web.access import refusal
from nodemanager.web.arvados import arvados_status
from nodemanager.web.metrics import exposition
from nodemanager.web.page import add_page

_READING = ("GET", "HEAD")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
}


def application(desk: ApiHandlers, token_file: Path | None) -> Flask:
    app = Flask(__name__)
    app.json.sort_keys = False  # type: ignore[attr-defined]

    @app.before_request
    def guard() -> ResponseReturnValue | None:
        is_ping = request.path == "/_health/ping"
        if is_ping and token_file is None:
            abort(HTTPStatus.NOT_FOUND)
        if is_ping or request.method not in _READING:
            refused = refusal(token_file, request.headers.get("Authorization"))
            return refused and ({"error": refused[0]}, refused[1], {"WWW-Authenticate": "Bearer"})
        return None

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    app.register_error_handler(HTTPException, lambda error: ({"error": error.name.lower()}, error.code))
    app.register_error_handler(NodeManagerError, _failure)
    _add_probes(app, desk)
    _add_api(app, desk)
    add_page(app, desk)
    return app


def _failure(error: NodeManagerError) -> ResponseReturnValue:
    otherwise = HTTPStatus.SERVICE_UNAVAILABLE if request.method in _READING else HTTPStatus.CONFLICT
    return {"error": str(error)}, HTTPStatus.BAD_REQUEST if isinstance(error, InputError) else otherwise


def _add_probes(app: Flask, desk: ApiHandlers) -> None:
    @app.get("/metrics")
    def metrics() -> ResponseReturnValue:
        return Response(exposition(desk.view()), content_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/healthz")
    def healthz() -> ResponseReturnValue:
        stale = list(desk.view().stale)
        return {
            "health": "stale" if stale else "OK",
            "stale": stale,
        }, HTTPStatus.SERVICE_UNAVAILABLE if stale else HTTPStatus.OK

    @app.get("/_health/ping")
    def ping() -> ResponseReturnValue:
        desk.view()
        return {"health": "OK"}

    @app.get("/status.json")
    def status_json() -> ResponseReturnValue:
        return arvados_status(desk.view())


def _add_api(app: Flask, desk: ApiHandlers) -> None:
    @app.get(f"/api/v1/<any({', '.join(QUESTIONS)}):command>")
    @app.get("/api/v1/<any(explain, history):command>/<path:subject>")
    def question(command: str, **subject: str) -> ResponseReturnValue:
        arguments = request.args.to_dict() | subject
        if command == "cost" and arguments.pop("format", "json") == "csv":
            return Response(cost_csv(desk.answer(command, arguments, by="")), mimetype="text/csv")
        return desk.answer(command, arguments, by="")

    @app.post(f"/api/v1/<any({', '.join(ORDERS)}):command>")
    def order(command: str) -> ResponseReturnValue:
        body: Any = request.get_json(force=True, silent=True) if request.get_data() else {}
        if not isinstance(body, dict):
            raise InputError("the body must be a JSON object")
        return desk.answer(command, request.args.to_dict() | body, by=f"token from {request.remote_addr}")
