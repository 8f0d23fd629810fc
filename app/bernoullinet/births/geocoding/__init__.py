"""Resolution of town names to coordinates."""
