"""From views to an outcome: components that it shares, and predictions from any of the views."""
