"""Turns the races' figures into tables and a plot."""

import re
import shutil
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Key = tuple[str, str, int]
INTERFACES = {"rust": "Rust", "c": "C", "mpi": "MPI"}
HEADLINES: list[Key] = [
    *(("2 ranks", workload, size) for workload, sizes in [
        ("latency", [8]),
        ("window", [8, 64 << 10, 1 << 20]),
        ("touched latency", [256, 4 << 10, 64 << 10, 1 << 20]),
        ("touched stream", [4 << 10, 1 << 20]),
        ("latency, alloc", [64 << 10, 1 << 20]),
        ("barrier", [0]),
        ("allreduce", [8, 1 << 20]),
    ] for size in sizes),
    *((f"{ranks} ranks", workload, size) for ranks in (5, 16) for workload, size in [
        ("master and workers", 16), ("touched halo", 8 << 10), ("allreduce", 8),
    ]),
    ("TCP", "latency", 8),
    ("TCP", "latency", 1 << 20),
    ("2 ranks", "start, barrier and exit", 0),
    ("64 ranks", "start, barrier and exit", 0),
]


@dataclass
class Speedup:
    """The median of the runs, and the lowest and highest quartile in any of them."""

    low: float
    median: float
    high: float


@dataclass
class Result:
    peer: str
    peer_ns: float
    core_to_core_ns: list[float]
    speedups: dict[str, Speedup]


def against_best(rows: list[Row]) -> dict[Key, Result]:
    """For each row, our least speed-up through each interface, and the peer that it is over for the first."""
    runs: dict[Key, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        runs[row["setting"], row["workload"], row["bytes"]][row["peer"]].append(row)

    def speedup(rows: list[Row], interface: str) -> Speedup:
        lows, medians, highs = zip(*(row["speedups"][interface] for row in rows))
        return Speedup(min(lows), statistics.median(medians), max(highs))

    def result(peer: str, rows: list[Row]) -> Result:
        return Result(
            peer,
            statistics.median(row["ns"]["peer"] for row in rows),
            [row["core_to_core_ns"] for row in rows if row["core_to_core_ns"]],
            {interface: speedup(rows, interface) for interface in rows[0]["speedups"]},
        )

    def least(results: list[Result]) -> Result:
        interfaces = [interface for interface in INTERFACES if interface in results[0].speedups]
        closest = min(results, key=lambda result: result.speedups[interfaces[0]].median)
        for interface in interfaces:
            speedups = [result.speedups[interface] for result in results]
            closest.speedups[interface] = min(speedups, key=lambda speedup: speedup.median)
        return closest

    return {key: least(list(map(result, peers, peers.values()))) for key, peers in runs.items()}


def title(key: Key) -> str:
    setting, workload, size = key
    units = [(20, "MiB"), (10, "KiB"), (0, "B")]
    shift, unit = next((shift, unit) for shift, unit in units if size % (1 << shift) == 0)
    parts = [workload.replace("_", "-"), size and f"{size >> shift} {unit}"]
    is_plain = setting == "2 ranks" and not workload.startswith("start")
    return ", ".join(filter(None, [*parts, not is_plain and setting]))


def duration(nanoseconds: float) -> str:
    units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1, "ns")]
    scale, unit = next((scale, unit) for scale, unit in units if nanoseconds >= 0.9995 * scale)
    return f"{nanoseconds / scale:.3g} {unit}"


def table(results: dict[Key, Result]) -> str:
    def cell(speedup: Speedup | None) -> str:
        if not speedup:
            return ""
        median = f"**{speedup.median:.2f}**" if speedup.median < 0.995 else f"{speedup.median:.2f}"
        return f"{median} ({speedup.low:.1f}–{speedup.high:.1f})"

    lines = [["Workload", "Best peer", "Takes", *INTERFACES.values(), "Core to core, ns"]]
    lines.append(["---"] * len(lines[0]))
    for key, result in results.items():
        cells = [cell(result.speedups.get(interface)) for interface in INTERFACES]
        distances = ", ".join(f"{time:.0f}" for time in result.core_to_core_ns)
        lines.append([title(key), result.peer, duration(result.peer_ns), *cells, distances])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(results: dict[Key, Result], path: Path) -> None:
    from matplotlib import figure, rcParams

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "nearwire", "font.size": 9})
    page = figure.Figure(figsize=(7.5, 7), layout="constrained")
    axes = page.subplots()
    for offset, (interface, label), marker in zip((-0.22, 0, 0.22), INTERFACES.items(), "os^"):
        found = [(place + offset, results[key].speedups.get(interface)) for place, key in enumerate(HEADLINES)]
        places, speedups = zip(*((place, speedup) for place, speedup in found if speedup))
        spreads = zip(*((one.median - one.low, one.high - one.median) for one in speedups))
        medians = [one.median for one in speedups]
        axes.errorbar(medians, places, xerr=list(spreads), fmt=marker, label=label, ms=4, lw=0.8)
    axes.axvline(1, color="black", lw=1)
    axes.set_xscale("log")
    ticks = [0.5, 1, 1.5, 2, 3, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.minorticks_off()
    axes.set_yticks(range(len(HEADLINES)), [title(key) for key in HEADLINES])
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.set_xlabel("Speed-up over the best of Open MPI, UCX and MPICH (over TCP: Open MPI)")
    axes.legend(title="Interface")
    page.savefig(path, metadata={"Date": None, "Creator": None})


def rewrite_docs(results: dict[Key, Result], picture: Path, docs: Path) -> None:
    """Replaces the table that follows the marker in each page."""
    headlines = {key: results[key] for key in HEADLINES}
    others = {key: result for key, result in results.items() if key not in headlines}
    for name, part in [("performance.md", headlines), ("peers.md", others)]:
        text = (docs / name).read_text()
        (docs / name).write_text(re.sub(r"(?<=<!-- bench-peers -->\n)(\|.*\n)*", table(part) + "\n", text))
    shutil.copy(picture, docs)
