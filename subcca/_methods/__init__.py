"""One method to a file. Each takes ``Data`` and gives a ``Solution``."""
