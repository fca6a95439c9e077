"""Correlations and widths in, or a pilot fit; the rows that a study needs out."""
