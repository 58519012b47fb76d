"""Everything that can stop a launch: limits, the budget, back-offs and the boot breaker."""
