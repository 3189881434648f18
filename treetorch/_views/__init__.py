"""Rows that are not copied until a batch asks for them."""
