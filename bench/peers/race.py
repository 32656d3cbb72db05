"""Times hostattn in turn with other libraries and the machine's limits, and prints Markdown tables.

    ./dev bench peers -w enc-bert,decode-gqa -d bf16 --json results.jsonl

For each case, a contestant first tries all its variants and keeps the fastest correct ones. Those are then timed in
rounds, in rotating order. A whole pass takes over ten minutes and 12 GB: run nothing else meanwhile.
"""

import argparse
import contextlib
import json
import math
import signal
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from contestants import CONTESTANTS
from results import Row, Trials, cases, is_peer, read_rows, summary_table
from worker import Worker
from workloads import DTYPES, WORKLOADS, Workload, make_inputs, reference

TOLERANCE = {"f32": 1e-4, "f16": 5e-2, "bf16": 5e-2}  # tells a peer's wrong answer from a rounded one
OUR_TOLERANCE = {"f32": 2e-6, "f16": 6e-4, "bf16": 4e-3}
CLOSE = 1.3  # A variant within this factor of the best stays in the race.


def stage(w: Workload, dtype: str, folder: str) -> None:
    inputs = make_inputs(w, dtype)
    for name, a in zip("qkv", inputs, strict=True):
        np.save(f"{folder}/{name}.npy", a.view(np.uint8))
    np.save(f"{folder}/expected.npy", reference(w, *inputs))


def screen(worker: Worker, variants: list[str], dtype: str) -> tuple[Trials, list[str]]:
    """Every trial, and at most two finalists."""
    trials: Trials = {}
    finalists: list[str] = []
    for variant in variants:
        if result := worker.ask("trial", variant, trials[finalists[0]][0] if finalists else math.inf):
            trials[variant] = result
            if not result[1] < TOLERANCE[dtype]:
                print(f"{worker.name} {variant}: wrong result, error {result[1]:.1e}", file=sys.stderr)
            right = sorted((seconds, name) for name, (seconds, error) in trials.items() if error < TOLERANCE[dtype])
            finalists = [name for seconds, name in right[:2] if seconds < CLOSE * right[0][0]]
            worker.ask("keep", finalists)
    return trials, finalists


def measure(w: Workload, dtype: str, threads: int, workers: list[Worker], args: argparse.Namespace) -> list[Row]:
    """A row for each contestant that supports the case, fastest first."""
    earlier = {row["peer"]: row for row in args.reuse if (row["workload"], row["dtype"]) == (w.name, dtype)}
    trials: dict[str, Trials] = {}
    entries: list[tuple[Worker, str, list[float]]] = []
    with tempfile.TemporaryDirectory() as folder:
        stage(w, dtype, folder)
        for worker in workers:
            variants = worker.ask("load", w.name, dtype, folder)
            if known := earlier.get(worker.name):
                best = known["trials"][known["variant"]][0]
                variants = [name for name, (seconds, _) in known["trials"].items() if seconds < CLOSE * best]
            trials[worker.name], finalists = screen(worker, variants, dtype)
            entries += [(worker, variant, []) for variant in finalists]

    fastest = min((trials[each.name][name][0] for each, name, _ in entries if is_peer(each.name)), default=math.inf)
    for turn in range(args.rounds):
        for index in range(len(entries)):
            worker, variant, rounds = entries[(index + turn) % len(entries)]
            estimate = trials[worker.name][variant][0]
            if turn < 2 or estimate < max(0.3, 2 * fastest):  # The slow and far behind get two rounds.
                rounds.append(1e3 * worker.ask("time", variant, args.seconds, estimate < 0.1))

    rows: dict[str, Row] = {}
    for worker, variant, rounds in sorted(entries, key=lambda entry: statistics.median(entry[2])):
        worker.ask("keep", [])
        if worker.name not in rows:
            rows[worker.name] = Row(
                workload=w.name,
                dtype=dtype,
                threads=threads,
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
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each contestant in each round")
    parser.add_argument("--json", type=Path, help="append the rows to this file, for report.py")
    parser.add_argument(
        "--reuse", type=read_rows, default=[], help="an earlier --json file: try only its best variants"
    )
    args = parser.parse_args()
    for flag, names in choices.items():
        if unknown := [name for name in getattr(args, flag) if name not in names]:
            parser.error(f"--{flag} has {', '.join(unknown)}; it takes {', '.join(names)}")
    return args


def main() -> None:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the stopped workers are closed.
    rows: list[Row] = []
    with contextlib.ExitStack() as stack:
        workers = []
        for name in args.peers:
            if CONTESTANTS[name].home.exists():
                workers.append(stack.enter_context(contextlib.closing(Worker(name, args.threads))))
                print(f"- {name}: {workers[-1].ask('version') or 'measured here'}")
            else:
                print(f"- {name}: not installed, so left out")
        print("\n| Workload | Type | Peer | Variant | Median ms | Range | GFLOP/s | KV GB/s | Relative L2 error |")
        print("|---|---|---|---|--:|--:|--:|--:|--:|")
        for dtype in args.dtypes:
            for name in args.workloads:
                measured = measure(WORKLOADS[name], dtype, args.threads, workers, args)
                rows += measured
                for row in measured:
                    print_row(row)
                if args.json:
                    with args.json.open("a") as file:
                        file.writelines(json.dumps(row) + "\n" for row in measured)

    if "hostattn" in args.peers:
        print("\n" + summary_table(cases(rows)))
        right = [row for row in rows if row["peer"] == "hostattn" and row["error"] <= OUR_TOLERANCE[row["dtype"]]]
        if wrong := len(args.dtypes) * len(args.workloads) - len(right):
            sys.exit(f"In {wrong} cases hostattn gave no result, or one beyond its error bound.")


if __name__ == "__main__":
    main()
