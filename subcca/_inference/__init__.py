"""Spectral results and rows to resample in; ranks out. No scikit-learn."""
