"""The sparse count tensor, and its construction from records."""
