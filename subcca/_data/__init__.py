"""From any input to ``Data``: moments, and something to resample."""
