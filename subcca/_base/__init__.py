"""Kernels, threads, checks, linear algebra and files. Nothing here knows of views or CCA."""
