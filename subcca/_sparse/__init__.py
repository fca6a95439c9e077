"""Standardized rows in; the few columns that carry a component out."""
