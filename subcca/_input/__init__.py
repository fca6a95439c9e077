"""Anything that a user passes, as checked rows or pieces of them. No statistics."""
