"""Rows in; their count, means and covariance out. No CCA."""
