"""SQLite and PostgreSQL, which share their tables, their statements and their leases."""
