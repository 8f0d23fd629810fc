"""Model files, their versions and the live version, stored in a directory or in PostgreSQL."""
