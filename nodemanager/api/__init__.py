"""Questions and commands for a running daemon, and the Unix socket through which they come."""
