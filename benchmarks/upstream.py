"""ExecuTorch's own DeepLabV3 script beside `ptebuild build`, as ratios in one run.

    .venv/bin/python -m benchmarks.upstream VOC_ROOT [--weights FILE] [--turns N] [--only PART...]

VOC_ROOT holds VOCdevkit with at least 100 val photos. The run takes about ten times as long as
upstream's script; run nothing else meanwhile.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.measuring import Measured, cpu_name
from benchmarks.workbench import DEEPLAB, Workbench
from toolchain.recipe.load import merge
from toolchain.store.cache import Cache

SOCS = ["SM8550", "SM8650", "SM8750"]
PARTS = ["deeplab", "docker", "growth"]


class Row(NamedTuple):
    case: str
    measured: str
    target: str
    is_met: bool


def faster(case: str, theirs: float, ours: float, target: float) -> Row:
    ratio = theirs / ours
    measured = f"{ratio:.3g} times as fast: {ours:.3g} s against {theirs:.0f} s"
    return Row(case, measured, f"at least {target:g}", ratio >= target)


def deeplab_rows(bench: Workbench, turns: int, with_docker: bool) -> list[Row]:
    runs: defaultdict[str, list[Measured]] = defaultdict(list)
    hashes = set()

    def build(label: str, changes: dict, *flags: str, executor: str = "native") -> None:
        measured, manifest = bench.build(label, merge(DEEPLAB, changes), *flags, executor=executor)
        runs[label].append(measured)
        hashes.add(manifest["artifacts"][0]["sha256"])

    # On an AMD, upstream turns oneDNN off, so it also runs with that left on. The faster counts.
    ways = (False, True) if "AMD" in cpu_name() else (False,)
    first = {it: bench.upstream(SOCS[0], keeps_onednn=it) for it in ways}
    keeps_onednn = min(first, key=lambda it: first[it].seconds)
    # A machine's speed drifts, so the sides take turns, and each case counts with its median.
    for turn, soc in enumerate(SOCS[:turns]):
        runs["upstream"].append(bench.upstream(soc, keeps_onednn) if turn else first[keeps_onednn])
        build("one SoC", {}, "--no-cache")
        build("nothing changed", {})
        build("a gate changed", {"gates": {"max_size": f"{65 + turn}MB"}})
        if with_docker:
            build("in Docker", {}, "--no-cache", executor="docker")
    build("three SoCs", {"targets": {"npu": {"soc": SOCS}}}, "--no-cache")
    build("--jobs 1", {}, "--no-cache", "--jobs", "1")
    if len(hashes) != 1:
        sys.exit("The builds gave different files.")

    seconds = {label: median(it.seconds for it in each) for label, each in runs.items()}
    theirs, native = seconds["upstream"], seconds["one SoC"]
    rows = [
        faster("One SoC, no stage cached", theirs, native, 2),
        faster(f"{SOCS[0]}, {SOCS[1]} and {SOCS[2]}", 3 * theirs, seconds["three SoCs"], 4.5),
        faster("Nothing changed", theirs, seconds["nothing changed"], 200),
        faster("Only a gate changed", theirs, seconds["a gate changed"], 200),
    ]
    their_peak = min(it.peak_bytes for it in runs["upstream"]) / 1e9
    for label in ("one SoC", "--jobs 1"):
        peak = min(it.peak_bytes for it in runs[label]) / 1e9
        measured = f"{peak / their_peak:.2f} times: {peak:.2f} GB against {their_peak:.2f} GB"
        rows.append(Row(f"Peak memory, {label}", measured, "at most 1", peak <= their_peak))
    if docker := seconds.get("in Docker"):
        measured = f"{docker / native - 1:+.1%}: {docker:.3g} s against {native:.3g} s"
        rows.append(Row("Docker against native", measured, "at most +5%", docker <= 1.05 * native))
    return rows


def sample_rows(bench: Workbench) -> list[Row]:
    runs: defaultdict[int, list[tuple[float, int, float]]] = defaultdict(list)
    for count in (100, 550, 1000) * 3:
        recipe = bench.photos(5000, count)
        measured, manifest = bench.build(f"{count} samples", recipe, "--no-cache")
        run = manifest["run"]
        (calibration,) = (it["seconds"] for it in run["stages"] if it["stage"] == "plan")
        runs[count].append((measured.peak_bytes / 1e9, run["peak_open_files"], calibration))
    peaks, descriptors, seconds = (
        {count: median(it[column] for it in each) for count, each in runs.items()}
        for column in range(3)
    )
    growth = peaks[1000] / peaks[100] - 1
    early, late = ((seconds[count + 450] - seconds[count]) / 450 for count in (100, 550))
    return [
        Row(
            "1,000 samples against 100: memory",
            f"{growth:+.1%}: {peaks[1000]:.2f} GB against {peaks[100]:.2f} GB",
            "within 5%",
            abs(growth) <= 0.05,
        ),
        Row(
            "1,000 samples against 100: descriptors",
            f"{descriptors[1000]} against {descriptors[100]}",
            "the same",
            descriptors[1000] == descriptors[100],
        ),
        Row(
            "1,000 samples against 100: time",
            f"{late * 1000:.0f} ms a sample from 550 on, {early * 1000:.0f} ms before",
            "linear, within 20%",  # were it quadratic, the later ones would take 2.4 times as long
            late <= 1.2 * early,
        ),
    ]


def file_row(bench: Workbench) -> Row:
    seconds = {}
    for count in (5000, 50_000):
        recipe = bench.photos(count, 100)
        bench.build(f"{count} files", recipe)
        again = (bench.build(f"{count} files again", recipe)[0].seconds for _ in range(3))
        seconds[count] = median(again)
    extra = seconds[50_000] - seconds[5000]
    return Row(
        "100 drawn from 50,000 files against 5,000, second build",
        f"{extra:+.2f} s",
        "at most +1.5 s",
        extra <= 1.5,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc_root", type=Path)
    parser.add_argument("--weights", type=Path, help="by default, made from a seed")
    parser.add_argument("--turns", type=int, choices=(1, 2, 3), default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    rows, with_docker = [], "docker" in arguments.only
    with Cache.default().scratch() as scratch:
        bench = Workbench(scratch)
        bench.set_up(arguments.voc_root.resolve(), arguments.weights, with_image=with_docker)
        if with_docker or "deeplab" in arguments.only:
            rows += deeplab_rows(bench, arguments.turns, with_docker)
        if "growth" in arguments.only:
            rows += [*sample_rows(bench), file_row(bench)]
    print(f"\nOn {cpu_name()}:\n\n| Case | Measured | Target | Met |\n|---|---|---|---|")
    for row in rows:
        print(f"| {row.case} | {row.measured} | {row.target} | {'yes' if row.is_met else 'no'} |")
