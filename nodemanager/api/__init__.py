"""The queries and commands that a running daemon accepts, and the Unix socket that carries them."""
