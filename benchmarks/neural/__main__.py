"""Benchmark the neural encoders. Run the same command again to resume, or to print the tables."""

import argparse
from pathlib import Path

from benchmarks import real_data
from benchmarks.neural import images, paper, targets
from benchmarks.neural.store import Store

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("part", choices=("targets", "mfeat", "paper", "images"))
parser.add_argument("--results", type=Path, default=Path("build/neural"), help="a folder")
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--archive", type=Path, help="images: the folder of a real 3DIdent")
parser.add_argument("--objectives", nargs="+", choices=paper.OPTIONS, default=list(paper.OPTIONS))
parser.add_argument("--steps", type=int, help="images: the steps of each fit")
given = parser.parse_args()
store, seeds = Store(given.results / f"{given.part}.json"), range(given.seeds)

if given.part == "images":
    images.main(store, seeds, given.archive, given.objectives, given.steps)
elif given.part == "mfeat":
    from benchmarks.neural import peer  # Lightning is slow to import

    if not real_data.folder():
        parser.error("SUBCCA_DATA must name the folder that holds mfeat.")
    peer.main(store, seeds)
else:
    {"targets": targets, "paper": paper}[given.part].main(store, seeds)
