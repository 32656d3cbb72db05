"""The rows that a race writes, one JSON object to a line, and what they say about hostattn."""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

Trials = dict[str, tuple[float, float]]  # seconds and error, by variant

PEER_NAMES = {"torch": "PyTorch", "ort": "ONNX Runtime", "onednn": "oneDNN", "openvino": "OpenVINO"}


class Row(TypedDict):
    workload: str
    dtype: str
    threads: int
    peer: str
    variant: str
    rounds: list[float]  # each round's median, in ms
    ms: float
    error: float
    trials: Trials


@dataclass(frozen=True)
class Case:
    """Each ratio is a median over rounds, each taken within its round, and None if that side did not run."""

    ms: float
    peer: str  # the fastest
    lead: float | None  # its time over ours
    share: float | None  # the time at the machine's multiply-add or memory limit, over ours


Cases = dict[tuple[str, str], Case]  # by workload and type


def is_peer(name: str) -> bool:
    return not name.startswith(("hostattn", "limit"))


def read_rows(path: str) -> list[Row]:
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def case_of(rows: list[Row], ours: Row) -> Case:
    def over_ours(row: Row) -> float:
        return statistics.median(theirs / own for theirs, own in zip(row["rounds"], ours["rounds"], strict=False))

    share = max((over_ours(row) for row in rows if row["peer"].startswith("limit")), default=None)
    fastest = min((row for row in rows if is_peer(row["peer"])), key=lambda row: row["ms"], default=None)
    if fastest is None:
        return Case(ours["ms"], "", None, share)
    family = fastest["peer"].split("-")[0]
    return Case(ours["ms"], PEER_NAMES.get(family, family), over_ours(fastest), share)


def cases(rows: list[Row]) -> Cases:
    """Where a file holds several races of a case, the last one counts: times from different races do not compare."""
    if len({row["threads"] for row in rows}) > 1:
        raise ValueError("the rows mix thread counts; keep each in its own file")
    races: dict[tuple[str, str], dict[str, Row]] = {}
    for row in rows:
        key = row["workload"], row["dtype"]
        race = races.setdefault(key, {})
        if row["peer"] in race or any(row["ms"] < other["ms"] for other in race.values()):
            race.clear()  # One race lists each contestant once, fastest first.
        race[row["peer"]] = row
    return {key: case_of(list(race.values()), race["hostattn"]) for key, race in races.items() if "hostattn" in race}


def axes(found: Cases) -> tuple[list[str], list[str]]:
    """The workloads and the types, in the order in which they ran."""
    return list(dict.fromkeys(name for name, _ in found)), list(dict.fromkeys(dtype for _, dtype in found))


def summary_table(found: Cases) -> str:
    def cells(case: Case | None) -> list[str]:
        if case is None:
            return ["", "", ""]
        lead = "" if case.lead is None else f"{case.lead:.2f} ({case.peer})"
        return [f"{case.ms:.3g}", lead, "" if case.share is None else f"{case.share:.0%}"]

    workloads, dtypes = axes(found)
    table = [["Workload", *(title for dtype in dtypes for title in (f"{dtype} ms", "Lead (over)", "Share"))]]
    table.append(["---", *["--:", "---", "--:"] * len(dtypes)])
    table += [[name, *(cell for dtype in dtypes for cell in cells(found.get((name, dtype))))] for name in workloads]
    return "\n".join(f"| {' | '.join(line)} |" for line in table)
