"""Limestone: from orders to a count tensor to phenotypes."""
