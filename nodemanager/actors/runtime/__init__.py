"""Runs the actors: one thread with timers, worker threads for blocking calls, and a watchdog."""
