"""Rules about one node: when it may go, how it is shut down, and what it offers the planner."""
