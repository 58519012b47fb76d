"""Plays the real planner forward from a View, to estimate when a job will start and when a node will go.

A projection assumes that no more jobs are submitted, and that jobs start where the planner puts them. It
shares nothing that changes with the daemon, so it runs on the thread of whoever asks.
"""
