import argparse

from benchmarks.calibration import certificates, intervals, planner, pvalues

PARTS = {
    "grid": certificates.on_grid,
    "fresh": certificates.on_fresh_cells,
    "real": certificates.on_real_rows,
    "pvalues": pvalues.main,
    "intervals": intervals.main,
    "planner": planner.main,
}

parser = argparse.ArgumentParser(description="Print the calibration tables, as Markdown.")
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--runs", type=int, default=400)
arguments = parser.parse_args()
for name in arguments.only:
    PARTS[name](arguments.runs)
    print()
