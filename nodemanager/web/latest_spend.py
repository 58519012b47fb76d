"""Gets the totals by day and month without holding up the page. A long journal takes seconds to add up."""

import threading

from nodemanager.api.handlers import ApiHandlers
from nodemanager.model.errors import NodeManagerError
from nodemanager.reports import Report

_PATIENCE_S = 0.25


class LatestSpend:
    """Asks the query `spend` on a thread of its own, and keeps the latest answer. Any thread may use it."""

    def __init__(self, handlers: ApiHandlers) -> None:
        self._handlers = handlers
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._report: Report = {"error": "The journal is being added up."}

    def get(self) -> Report:
        """Return a new answer if it comes soon, and otherwise the one before."""
        with self._lock:
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._ask, name="spend", daemon=True)
                self._thread.start()
            thread = self._thread
        thread.join(_PATIENCE_S)
        return self._report

    def _ask(self) -> None:
        try:
            self._report = self._handlers.answer("spend", {}, by="")
        except NodeManagerError as error:
            self._report = {"error": str(error)}
