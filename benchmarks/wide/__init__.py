"""Ranks and p-values where columns outnumber rows: python -m benchmarks.wide."""
