"""Do the error bars hold? python -m benchmarks.calibration"""
