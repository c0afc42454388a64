"""Clean source tables and encode their rows as integers."""
