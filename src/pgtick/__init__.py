"""A job scheduler for PostgreSQL."""
