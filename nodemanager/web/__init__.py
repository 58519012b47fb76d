"""Serves the status page, the metrics and the HTTP API. Imported only if the file has an `http` section."""
