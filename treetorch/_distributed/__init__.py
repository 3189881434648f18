"""Collectives over trees."""
