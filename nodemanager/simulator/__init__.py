"""Runs the real daemon on a virtual clock, against a modelled scheduler and cloud."""
