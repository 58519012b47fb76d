"""The Flask application: the token check, the health probes, the metrics and the API."""

from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, request
from flask.typing import ResponseReturnValue
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from werkzeug.exceptions import HTTPException

from nodemanager.api.handlers import COMMANDS, QUERIES, ApiHandlers
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.reports.cost_table import cost_csv
from nodemanager.web.access import refusal
from nodemanager.web.arvados import arvados_status
from nodemanager.web.metrics import exposition
from nodemanager.web.page import add_page

_READ_METHODS = ("GET", "HEAD")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
}


def application(handlers: ApiHandlers, token_file: Path | None) -> Flask:
    app = Flask(__name__)
    app.json.sort_keys = False  # type: ignore[attr-defined]

    @app.before_request
    def check_token() -> ResponseReturnValue | None:
        is_ping = request.path == "/_health/ping"
        if is_ping and token_file is None:
            abort(HTTPStatus.NOT_FOUND)
        if is_ping or request.method not in _READ_METHODS:
            refused = refusal(token_file, request.headers.get("Authorization"))
            if refused:
                message, status = refused
                return {"error": message}, status, {"WWW-Authenticate": "Bearer"}
        return None

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    app.register_error_handler(HTTPException, lambda error: ({"error": error.name.lower()}, error.code))
    app.register_error_handler(NodeManagerError, _error_response)
    _add_probes(app, handlers)
    _add_api(app, handlers)
    add_page(app, handlers)
    return app


def _error_response(error: NodeManagerError) -> ResponseReturnValue:
    """Turn an error into a response: 400 for bad input, or else 503 for a query and 409 for a command."""
    otherwise = HTTPStatus.SERVICE_UNAVAILABLE if request.method in _READ_METHODS else HTTPStatus.CONFLICT
    return {"error": str(error)}, HTTPStatus.BAD_REQUEST if isinstance(error, InputError) else otherwise


def _body() -> dict[str, Any]:
    with suppress(RecursionError):
        body = request.get_json(force=True, silent=True) if request.get_data() else {}
        if isinstance(body, dict):
            return body
    raise InputError('the body must be a JSON object, such as {"pool": "gpu"}')


def _add_probes(app: Flask, handlers: ApiHandlers) -> None:
    @app.get("/metrics")
    def metrics() -> ResponseReturnValue:
        return Response(exposition(handlers.view()), content_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/healthz")
    def healthz() -> ResponseReturnValue:
        stale = list(handlers.view().stale)
        if stale:
            return {"health": "stale", "stale": stale}, HTTPStatus.SERVICE_UNAVAILABLE
        return {"health": "OK", "stale": []}

    @app.get("/livez")
    @app.get("/_health/ping")
    def livez() -> ResponseReturnValue:
        handlers.view()
        return {"health": "OK"}

    @app.get("/readyz")
    def readyz() -> ResponseReturnValue:
        """Count a standby as ready too, or a rolling update would never get past it."""
        standby = handlers.view().standby
        if standby and not standby.is_normal:
            return {"health": standby.reason}, HTTPStatus.SERVICE_UNAVAILABLE
        return {"health": "OK"}

    @app.get("/status.json")
    def status_json() -> ResponseReturnValue:
        return arvados_status(handlers.view())


def _add_api(app: Flask, handlers: ApiHandlers) -> None:
    @app.get(f"/api/v1/<any({', '.join(QUERIES)}):command>")
    @app.get("/api/v1/<any(explain, history):command>/<path:subject>")
    def run_query(command: str, **subject: str) -> ResponseReturnValue:
        arguments = request.args.to_dict() | subject
        if command == "cost" and arguments.pop("format", "json") == "csv":
            return Response(cost_csv(handlers.answer(command, arguments, by="")), mimetype="text/csv")
        return handlers.answer(command, arguments, by="")

    @app.post(f"/api/v1/<any({', '.join(COMMANDS)}):command>")
    def run_command(command: str) -> ResponseReturnValue:
        body = _body()
        return handlers.answer(command, request.args.to_dict() | body, by=f"token from {request.remote_addr}")
