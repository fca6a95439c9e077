"""MV's tables: the mean and the largest angle in degrees, for each of its three encoders."""

import numpy as np

# Table 7 repeats Table 1's caption. Hypergeometric is the one prior of Appendix J without a table.
TABLES = {"gaussian": 1, "poisson": 4, "negative_binomial": 5, "gamma": 6, "hypergeometric": 7}

_ANGLES = {
    1: {
        "barlow_twins": (34.12, 86.41, 31.85, 81.22, 33.40, 84.95),
        "infonce": (4.95, 8.15, 5.12, 8.42, 4.88, 7.98),
        "wmse": (5.08, 8.31, 4.91, 7.95, 5.03, 8.24),
        "gcca": (4.85, 7.92, 4.98, 8.11, 4.92, 8.05),
    },
    2: {
        "barlow_twins": (34.21, 86.42, 36.15, 82.75, 35.82, 88.14),
        "infonce": (8.05, 11.21, 8.12, 10.85, 7.98, 11.42),
        "wmse": (8.15, 10.95, 7.92, 11.15, 8.11, 10.88),
        "gcca": (7.82, 10.51, 7.85, 10.45, 7.80, 10.48),
    },
    4: {
        "barlow_twins": (34.47, 86.87, 31.68, 82.34, 33.07, 84.62),
        "infonce": (5.12, 6.93, 4.40, 7.78, 5.92, 8.03),
        "wmse": (4.70, 7.50, 4.49, 7.52, 5.02, 8.82),
        "gcca": (5.00, 6.98, 5.50, 8.03, 3.87, 7.72),
    },
    5: {
        "barlow_twins": (34.42, 86.24, 32.31, 79.76, 33.56, 84.23),
        "infonce": (3.98, 9.15, 5.49, 7.54, 4.21, 8.38),
        "wmse": (4.13, 6.84, 5.76, 8.22, 5.00, 8.48),
        "gcca": (4.89, 8.00, 6.18, 8.26, 6.55, 8.17),
    },
    6: {
        "barlow_twins": (33.81, 86.63, 32.88, 80.63, 33.83, 84.90),
        "infonce": (3.54, 8.49, 5.59, 9.81, 5.13, 6.05),
        "wmse": (5.12, 8.05, 4.74, 7.83, 4.59, 9.08),
        "gcca": (4.85, 8.02, 4.97, 9.15, 5.58, 7.44),
    },
    7: {
        "barlow_twins": (34.05, 85.39, 31.78, 82.21, 33.94, 84.21),
        "infonce": (4.20, 8.26, 5.87, 8.30, 6.00, 7.85),
        "wmse": (5.08, 8.37, 5.76, 7.31, 5.07, 8.77),
        "gcca": (4.63, 7.87, 5.59, 9.45, 4.08, 8.91),
    },
}

# Table 3, mean angles.
OVERCOMPLETE = {
    "gaussian": (5.42, 5.51, 5.45),
    "binomial": (5.58, 5.39, 5.62),
    "gamma": (5.47, 5.65, 5.50),
    "poisson": (5.61, 5.48, 5.41),
    "hypergeometric": (5.53, 5.55, 5.59),
}


def angles(table, objective):
    """The mean and the largest angle, averaged over the encoders."""
    return np.reshape(_ANGLES[table][objective], (3, 2)).mean(axis=0)
