"""Times hostattn in turn with other libraries and the machine's limits, and prints Markdown tables.

    ./dev bench peers -w enc-bert,decode-gqa -d bf16 --json results.jsonl

For each case, a contestant first tries all its variants and keeps the fastest correct ones. Those are then timed in
rounds, in rotating order. Later runs, in new processes, time each contestant's best variant again, and leave out the
peers that were far behind. The whole race takes about a quarter of an hour and 12 GB: run nothing else meanwhile.
"""

import argparse
import contextlib
import json
import math
import signal
import statistics
import sys
import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np

from contestants import CONTESTANTS
from results import DEFAULT, MATCHED, Row, Trials, cases, is_peer, read_rows, summary
from worker import Worker
from workloads import DTYPES, WORKLOADS, Workload, make_inputs, reference

TOLERANCE = {"f32": 1e-4, "f16": 5e-2, "bf16": 5e-2, "q8_0": 5e-2}  # tells a peer's wrong answer from a rounded one
OUR_BOUNDS = {
    DEFAULT: {"f32": 2e-6, "f16": 6e-4, "bf16": 4e-3, "q8_0": 2e-6},
    MATCHED: {"f16": 6e-4, "bf16": 5e-3, "q8_0": 2e-2},
}
CLOSE = 1.3  # A variant within this factor of the best stays in the race.
BEHIND = 1.5  # A peer that takes this many times as long as the fastest gets one round, in the first run only.

Shortlist = dict[str, list[str]]  # the variants worth trying, by contestant; one that is not listed tries all


def stage(w: Workload, dtype: str, folder: Path) -> None:
    """Writes the inputs and the reference, unless an earlier run has."""
    if folder.exists():
        return
    folder.mkdir()
    inputs = make_inputs(w, dtype)
    for name, a in zip("qkv", inputs, strict=True):
        np.save(folder / f"{name}.npy", a.view(np.uint8))
    np.save(folder / "expected.npy", reference(w, *inputs))


def close_variants(rows: list[Row]) -> Shortlist:
    """From a race of some other day: each contestant's variants that were close to its best."""
    return {
        row["peer"]: [name for name, (t, _) in row["trials"].items() if t < CLOSE * row["trials"][row["variant"]][0]]
        for row in rows
    }


def chosen_variants(rows: list[Row]) -> Shortlist:
    """From this race's first run: each contestant's best variant, and none for the peers that were far behind."""
    fastest = min((row["ms"] for row in rows if is_peer(row["peer"])), default=math.inf)
    contenders = [row for row in rows if not is_peer(row["peer"]) or row["ms"] < BEHIND * fastest]
    return {name: [row["variant"] for row in contenders if row["peer"] == name] for name in CONTESTANTS}


def screen(worker: Worker, variants: list[str], dtype: str, screening: bool) -> tuple[Trials, list[str]]:
    """Every trial, and at most two finalists."""
    trials: Trials = {}
    finalists: list[str] = []
    for variant in variants:
        if result := worker.ask("trial", variant, trials[finalists[0]][0] if finalists else math.inf, screening):
            trials[variant] = result
            if not result[1] < TOLERANCE[dtype]:
                print(f"{worker.name} {variant}: wrong result, error {result[1]:.1e}", file=sys.stderr)
            right = sorted((seconds, name) for name, (seconds, error) in trials.items() if error < TOLERANCE[dtype])
            finalists = [name for seconds, name in right[:2] if seconds < CLOSE * right[0][0]]
            worker.ask("keep", finalists)
    return trials, finalists


def measure(
    w: Workload, dtype: str, workers: list[Worker], first_run: list[Row], began: str, args: argparse.Namespace
) -> list[Row]:
    """A row for each contestant that races in the case, fastest first. `first_run` is empty in the first run."""
    reused = [row for row in args.reuse if (row["workload"], row["dtype"]) == (w.name, dtype)]
    shortlist = chosen_variants(first_run) if first_run else close_variants(reused)
    folder = args.scratch / f"{w.name}-{dtype}"
    stage(w, dtype, folder)
    trials: dict[str, Trials] = {}
    entries: list[tuple[Worker, str, list[float]]] = []
    for worker in workers:
        if dtype in CONTESTANTS[worker.name].dtypes:
            variants = shortlist.get(worker.name, worker.ask("load", w.name, dtype, str(folder)))
            trials[worker.name], finalists = screen(worker, variants, dtype, screening=not first_run)
            entries += [(worker, variant, []) for variant in finalists]

    fastest = min((trials[each.name][name][0] for each, name, _ in entries if is_peer(each.name)), default=math.inf)
    for turn in range(args.rounds):
        for index in range(len(entries)):
            worker, variant, rounds = entries[(index + turn) % len(entries)]
            estimate = trials[worker.name][variant][0]
            far_behind = not first_run and is_peer(worker.name) and estimate > BEHIND * fastest
            if turn == 0 or not far_behind:
                rounds.append(1e3 * worker.ask("time", variant, args.seconds, estimate < 0.1))

    rows: dict[str, Row] = {}
    for worker, variant, rounds in sorted(entries, key=lambda entry: statistics.median(entry[2])):
        worker.ask("keep", [])
        if worker.name not in rows:
            rows[worker.name] = Row(
                run=began,
                workload=w.name,
                dtype=dtype,
                threads=args.threads,
                peer=worker.name,
                variant=variant,
                rounds=rounds,
                ms=statistics.median(rounds),
                error=trials[worker.name][variant][1],
                trials=trials[worker.name],
            )
    return list(rows.values())


def print_row(row: Row) -> None:
    w, ms, rounds = WORKLOADS[row["workload"]], row["ms"], row["rounds"]
    bandwidth = f"{w.kv_bytes(row['dtype']) / ms / 1e6:.1f}" if w.queries == 1 else ""
    print(
        f"| {w.name} | {row['dtype']} | {row['peer']} | {row['variant']} | {ms:.4g} "
        f"| {min(rounds):.4g}-{max(rounds):.4g} | {w.flops / ms / 1e6:.1f} | {bandwidth} | {row['error']:.1e} |",
        flush=True,
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev bench peers", None, __doc__, formatter_class=argparse.RawTextHelpFormatter)
    choices = {"workloads": list(WORKLOADS), "dtypes": list(DTYPES), "peers": list(CONTESTANTS)}
    for flag, names in choices.items():
        parser.add_argument(
            f"-{flag[0]}", f"--{flag}", type=lambda s: s.split(","), default=names, help=",".join(names)
        )
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of these")
    parser.add_argument("--rounds", type=int, default=3, help="in each run")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each contestant in each round")
    parser.add_argument("--json", type=Path, help="append the rows to this file, for report.py")
    parser.add_argument(
        "--reuse", type=read_rows, default=[], help="an earlier --json file: try only its best variants"
    )
    args = parser.parse_args()
    for flag, names in choices.items():
        if unknown := [name for name in getattr(args, flag) if name not in names]:
            parser.error(f"--{flag} has {', '.join(unknown)}; it takes {', '.join(names)}")
    if min(args.threads, args.runs, args.rounds) < 1:
        parser.error("--threads, --runs and --rounds must be at least 1")
    return args


def run(first_run: list[Row], args: argparse.Namespace) -> list[Row]:
    """Every case once, in new processes."""
    began = datetime.now().isoformat()
    rows: list[Row] = []
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(contextlib.closing(Worker(name, args.threads))) for name in args.peers]
        for worker in workers:
            print(f"- {worker.name}: {worker.ask('version') or 'measured here'}")
        print("\n| Workload | Type | Peer | Variant | Median ms | Range | GFLOP/s | KV GB/s | Relative L2 error |")
        print("|---|---|---|---|--:|--:|--:|--:|--:|")
        for dtype, name in args.cases:
            earlier = [row for row in first_run if (row["workload"], row["dtype"]) == (name, dtype)]
            measured = measure(WORKLOADS[name], dtype, workers, earlier, began, args)
            rows += measured
            for row in measured:
                print_row(row)
            if args.json:
                with args.json.open("a") as file:
                    file.writelines(json.dumps(row) + "\n" for row in measured)
    print()
    return rows


def main() -> None:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the stopped workers are closed.
    for name in [name for name in args.peers if not CONTESTANTS[name].home.exists()]:
        print(f"- {name}: not installed, so left out")
        args.peers.remove(name)
    args.cases = [(dtype, name) for dtype in args.dtypes for name in args.workloads if WORKLOADS[name].fits(dtype)]

    with tempfile.TemporaryDirectory() as scratch:
        args.scratch = Path(scratch)
        first_run = run([], args)
        rows = first_run + [row for _ in range(args.runs - 1) for row in run(first_run, args)]

    if DEFAULT in args.peers:
        print(summary(cases(rows)))
    for name, bounds in OUR_BOUNDS.items():
        right = sum(row["peer"] == name and row["error"] <= bounds[row["dtype"]] for row in rows)
        if name in args.peers and (wrong := args.runs * sum(dtype in bounds for dtype, _ in args.cases) - right):
            sys.exit(f"In {wrong} cases {name} gave no result, or one beyond its error bound.")


if __name__ == "__main__":
    main()
