"""What every request passes through: access control and proxy headers."""
