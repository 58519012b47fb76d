"""`nodemanager demo`: the real daemon on a modelled cluster with scripted jobs."""
