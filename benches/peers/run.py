"""Races nearwire against each peer, and keeps every figure in results.json. Run nothing else."""

import argparse
import json
import os
import secrets
import socket
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import report
from report import Row

HERE = Path(__file__).parent
START_UP_ROUNDS = 5


@dataclass
class Peer:
    name: str
    library: str
    variables: dict[str, str] = field(default_factory=dict)


@dataclass
class Setting:
    """A kind of job, and the peers that it is run with."""

    name: str
    ranks: int
    suite: str
    peers: list[Peer]
    variables: dict[str, str] = field(default_factory=dict)


def open_mpi(name: str, **parameters: str) -> Peer:
    return Peer(name, "openmpi", {f"OMPI_MCA_{key}": value for key, value in parameters.items()})


OPEN_MPI = open_mpi("Open MPI", pml="ob1", btl="sm,self")
UCX = open_mpi("UCX", pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any")
MPICH = Peer("MPICH", "mpich", {"MPIR_CVAR_CH4_NETMOD": "ucx"})
ALL = [OPEN_MPI, UCX, MPICH]
NO_KERNEL_COPY = {
    "NEARWIRE_LARGE_COPY": "pipeline",
    "OMPI_MCA_smsc": "^cma",
    "UCX_TLS": "posix,sysv,self",
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
}
TCP = open_mpi("Open MPI", pml="ob1", btl="tcp,self", btl_tcp_if_include="lo")
SETTINGS = [
    Setting("2 ranks", 2, "pair", ALL),
    Setting("no kernel copy", 2, "few", ALL, NO_KERNEL_COPY),
    Setting("TCP", 2, "few", [TCP], {"NEARWIRE_TRANSPORTS": "tcp"}),
    Setting("5 ranks", 5, "crowd", ALL),
    Setting("5 ranks", 5, "collectives", [OPEN_MPI, UCX]),
    Setting("16 ranks", 16, "crowd", ALL),
]


def build(work: Path) -> None:
    def compile_to(output: str, source: str, *options: str | Path) -> None:
        shared = ["-shared", "-fPIC", "-fno-plt"] if output.endswith(".so") else []
        command = ["cc", "-O3", "-march=native", *shared, HERE / source, *options]
        subprocess.run([*command, "-o", work / output], check=True)

    def link(include: str, folder: str, library: str) -> list[str | Path]:
        search = ["-L", work / folder, "-Xlinker", "-rpath", "-Xlinker", work / folder]
        return ["-I", work / include, *search, f"-l{library}"]

    libraries = {name: link(f"{name}/include", f"{name}/lib", "mpi") for name in ("openmpi", "mpich")}
    libraries["nearwire-mpi"] = link(
        "nearwire/include/nearwire-mpi", "nearwire/lib/nearwire-mpi", "mpi_abi"
    )
    for name, options in libraries.items():
        compile_to(f"{name}.so", "mpi.c", *options)
        compile_to(f"{name}-start", "start.c", *options)
    compile_to("nearwire.so", "nearwire.c", *link("nearwire/include", "nearwire/lib", "nearwire"))
    compile_to("touch.so", "touch.c")


def launcher(work: Path, library: str, ranks: int) -> list[str | Path]:
    bind = "core" if ranks <= len(os.sched_getaffinity(0)) else "none"
    commands: dict[str, list[str | Path]] = {
        "openmpi": [work / "openmpi/bin/mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", bind],
        "mpich": [work / "mpich/bin/mpiexec", "-iface", "lo", "-bind-to", bind],
        "nearwire-mpi": [work / "nearwire/bin/nearwire", "run"],
    }
    return [*commands[library], "-n", str(ranks)]


def launch(command: list[str | Path], variables: dict[str, str]) -> str:
    environment = os.environ | {"UCX_TLS": "sm,self", "NEARWIRE_INTERFACES": "lo"} | variables
    watched = ["timeout", "--foreground", "10m", *command]
    return subprocess.check_output(watched, env=environment, stdin=subprocess.DEVNULL, text=True)


def race(work: Path, setting: Setting, peer: Peer, filters: list[str]) -> list[Row]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        root = f"127.0.0.1:{spare.getsockname()[1]}"
    job = {"NEARWIRE_ROOT": root, "NEARWIRE_TOKEN": secrets.token_hex()}
    program = [work.parent / "release/peers", work, peer.library, setting.suite, *filters]
    command = [*launcher(work, peer.library, setting.ranks), *program]
    lines = launch(command, job | peer.variables | setting.variables).splitlines()
    rows = [json.loads(line) for line in lines if line.startswith("{")]
    return [{"setting": setting.name, "peer": peer.name, **row} for row in rows]


def start_up(work: Path, ranks: int, peer: Peer) -> Row:
    def nanoseconds(library: str) -> int:
        start = time.perf_counter_ns()
        launch([*launcher(work, library, ranks), work / f"{library}-start"], peer.variables)
        return time.perf_counter_ns() - start

    pairs = [(nanoseconds(peer.library), nanoseconds("nearwire-mpi")) for _ in range(START_UP_ROUNDS)]
    return {
        "setting": f"{ranks} ranks",
        "peer": peer.name,
        "workload": "start, barrier and exit",
        "bytes": 0,
        "core_to_core_ns": None,
        "ns": dict(zip(("peer", "mpi"), map(statistics.median, zip(*pairs)))),
        "speedups": {"mpi": statistics.quantiles(theirs / ours for theirs, ours in pairs)},
    }


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench-peers", description=__doc__)
    parser.add_argument("work", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("rows", nargs="*", help='only rows whose "[WORKLOAD BYTES]" has one of these in it')
    parser.add_argument("--setting", default="", help='only settings with this in their name, such as "TCP"')
    parser.add_argument("--peer", default="", help="only peers with this in their name")
    parser.add_argument("--runs", type=int, default=1, help="how many times to run it all")
    parser.add_argument("--docs", action="store_true", help="rewrite the tables and the plot in docs/")
    options = parser.parse_intermixed_args()
    is_whole = not (options.rows or options.setting or options.peer)
    if options.docs and not is_whole:
        parser.error("--docs needs all the rows")
    build(options.work)
    rows: list[Row] = []
    for run in range(options.runs):
        found: list[Row] = []
        for setting in (setting for setting in SETTINGS if options.setting in setting.name):
            for peer in (peer for peer in setting.peers if options.peer in peer.name):
                print(f"run {run + 1}: {setting.name}, {setting.suite}, {peer.name}", file=sys.stderr)
                found += race(options.work, setting, peer, options.rows)
        if is_whole:
            found += [start_up(options.work, ranks, peer) for ranks in (2, 64) for peer in ALL]
        rows += [row | {"run": run} for row in found]
        (options.work / ("results.json" if is_whole else "some-results.json")).write_text(json.dumps(rows, indent=1))
    results = report.against_best(rows)
    print(report.table(results))
    if is_whole:
        report.plot(results, options.work / "speedups.svg")
    if options.docs:
        report.rewrite_docs(results, options.work / "speedups.svg", HERE.parents[1] / "docs")


main()
