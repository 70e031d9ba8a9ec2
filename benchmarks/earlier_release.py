"""This checkout beside an earlier one, as ratios in one run.

    .venv/bin/python -m benchmarks.earlier_release OTHER_CHECKOUT [VOC_ROOT]

It times the quickstart, and with VOC_ROOT the one-SoC case of `benchmarks.upstream`.
Both checkouts run on this one's Python. Run nothing else meanwhile.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.measuring import cpu_name
from benchmarks.workbench import DEEPLAB, Workbench
from toolchain.store.cache import Cache

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("voc_root", type=Path, nargs="?")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    sides = {"earlier": arguments.other.resolve(), "this": Path(__file__).resolve().parents[1]}
    seconds: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(
        lambda: defaultdict(list)
    )
    with Cache.default().scratch() as scratch:
        bench = Workbench(scratch)
        cases = {"The quickstart": {"extends": "resnet18"}}
        if arguments.voc_root:
            bench.set_up(arguments.voc_root.resolve(), None, with_image=False)
            cases["DeepLabV3 for one SoC"] = DEEPLAB
        for turn in range(arguments.turns):
            # A machine's speed drifts, so the sides take turns at going first.
            for side in sorted(sides, reverse=bool(turn % 2)):
                bench.variables["PYTHONPATH"] = str(sides[side])
                for case, recipe in cases.items():
                    measured, _ = bench.build(f"{case}, {side}", recipe, "--no-cache")
                    seconds[case][side].append(measured.seconds)
    print(f"On {cpu_name()}:")
    for case, by_side in seconds.items():
        earlier, this = (median(by_side[side]) for side in sides)
        print(f"{case}: {this / earlier:.2f} of the time, {this:.1f} s against {earlier:.1f} s")
