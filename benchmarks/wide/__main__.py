import argparse

from joblib import Parallel, delayed

from benchmarks.calibration.running import row
from benchmarks.wide import cells, trials

parser = argparse.ArgumentParser(description="Print how often wide ranks are right, as Markdown.")
parser.add_argument("--only", nargs="+", choices=("grid", "fresh"), default=("grid", "fresh"))
parser.add_argument("--runs", type=int, default=200)
arguments = parser.parse_args()
print(row("rows x widths", "factors", "rows", "runs", "fresh r", "too high", "exact", "p <= 0.05"))
print(row(*["---"] * 8))
chosen = [cell for name in arguments.only for cell in cells.read(name)]
tasks = (delayed(trials.measure)(cell, arguments.runs) for cell in chosen)
for cell, figures in zip(chosen, Parallel(-1, return_as="generator")(tasks)):
    print(row(cell, *figures), flush=True)
