"""The benchmarks of ``subcca.neural``; ``python -m benchmarks.neural --help`` lists them."""
