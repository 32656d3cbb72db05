"""The rows that a race writes, one JSON object to a line, and what they say about hostattn."""

import json
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

Trials = dict[str, tuple[float, float]]  # seconds and error, by variant

PEER_NAMES = {"torch": "PyTorch", "ort": "ONNX Runtime", "onednn": "oneDNN", "openvino": "OpenVINO", "pace": "PACE"}
# hostattn races at its default precision, and as MATCHED at the precision of the tensors' type.
DEFAULT, MATCHED = "hostattn", "hostattn-matched"
MATCHED_PRECISIONS = {"f16": "f16", "bf16": "bf16", "q8_0": "int8"}
TIE = 0.1  # A lead this close to 1 is a tie.


class Row(TypedDict):
    run: str  # when the run began; times from different runs do not compare
    workload: str
    dtype: str
    threads: int
    peer: str
    variant: str
    rounds: list[float]  # each round's median, in ms
    ms: float
    error: float
    trials: Trials


Race = dict[str, Row]  # one run of one case, by contestant


@dataclass(frozen=True)
class Standing:
    """Medians over the runs. A run's ratio is itself a median over its rounds, each taken within the round."""

    ms: float
    error: float
    lead: float | None  # the fastest peer's time over ours; None if no peer ran
    share: float | None  # the time at the machine's multiply-add or memory limit, over ours

    @property
    def outcome(self) -> str:
        if self.lead is None:
            return "unopposed"
        return "tie" if 1 - TIE <= round(self.lead, 2) <= 1 + TIE else "win" if self.lead > 1 else "loss"

    @property
    def lead_text(self) -> str:
        return "" if self.lead is None else f"{self.lead:.2f}" + ("" if self.outcome == "win" else f" ({self.outcome})")


@dataclass(frozen=True)
class Case:
    runs: int
    peer: str  # the one that was fastest most often
    peer_error: float | None
    default: Standing
    matched: Standing | None


Cases = dict[tuple[str, str], Case]  # by workload and type


def is_peer(name: str) -> bool:
    return not name.startswith(("hostattn", "limit"))


def read_rows(path: str) -> list[Row]:
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def fastest_peer(race: Race) -> Row | None:
    peers = [row for name, row in race.items() if is_peer(name)]
    return min(peers, key=lambda row: row["ms"]) if peers else None


def time_ratio(row: Row, ours: Row) -> float:
    return statistics.median(theirs / own for theirs, own in zip(row["rounds"], ours["rounds"], strict=False))


def standing_of(name: str, races: list[Race]) -> Standing:
    leads, shares = [], []
    for race in races:
        if peer := fastest_peer(race):
            leads.append(time_ratio(peer, race[name]))
        if limits := [row for contestant, row in race.items() if contestant.startswith("limit")]:
            shares.append(max(time_ratio(row, race[name]) for row in limits))
    return Standing(
        ms=statistics.median(race[name]["ms"] for race in races),
        error=statistics.median(race[name]["error"] for race in races),
        lead=statistics.median(leads) if leads else None,
        share=statistics.median(shares) if shares else None,
    )


def case_of(races: list[Race]) -> Case:
    default = standing_of(DEFAULT, races)
    matched = standing_of(MATCHED, races) if all(MATCHED in race for race in races) else None
    winners = [row for race in races if (row := fastest_peer(race))]
    if not winners:
        return Case(len(races), "", None, default, matched)
    name = statistics.mode(row["peer"] for row in winners)
    error = statistics.median(row["error"] for row in winners if row["peer"] == name)
    family = name.split("-")[0]
    return Case(len(races), PEER_NAMES.get(family, family), error, default, matched)


def cases(rows: list[Row]) -> Cases:
    """Every run in the rows counts."""
    if len({row["threads"] for row in rows}) > 1:
        raise ValueError("the rows mix thread counts; keep each in its own file")
    runs: dict[tuple[str, str], dict[str, Race]] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        runs[row["workload"], row["dtype"]][row.get("run", "")][row["peer"]] = row
    ours = {key: [race for race in races.values() if DEFAULT in race] for key, races in runs.items()}
    return {key: case_of(races) for key, races in ours.items() if races}


def axes(found: Cases) -> tuple[list[str], list[str]]:
    """The workloads and the types, in the order in which they ran."""
    return list(dict.fromkeys(name for name, _ in found)), list(dict.fromkeys(dtype for _, dtype in found))


def table(dtype: str, found: dict[str, Case]) -> str:
    """Of one type, by workload."""
    titles = [dtype, "Fastest peer", "Its error", "ms", "Lead", "Error", "Share"]
    if any(case.matched for case in found.values()):
        titles += [f"ms at precision {MATCHED_PRECISIONS[dtype]}", "Lead", "Error"]
    lines = [titles, ["---", "---", *["--:"] * (len(titles) - 2)]]
    for name, case in found.items():
        cells = [name, case.peer, "" if case.peer_error is None else f"{case.peer_error:.1e}"]
        cells += [f"{case.default.ms:.3g}", case.default.lead_text, f"{case.default.error:.1e}"]
        cells.append("" if case.default.share is None else f"{case.default.share:.0%}")
        if case.matched:
            cells += [f"{case.matched.ms:.3g}", case.matched.lead_text, f"{case.matched.error:.1e}"]
        lines.append(cells)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def tally(title: str, standings: list[Standing]) -> str:
    counts = Counter(standing.outcome for standing in standings)
    leads = [standing.lead for standing in standings if standing.lead is not None]
    spread = f"; leads {min(leads):.2f} to {max(leads):.2f}, median {statistics.median(leads):.2f}" if leads else ""
    return f"- {title}: {counts['win']} won, {counts['tie']} tied, {counts['loss']} lost{spread}"


def summary(found: Cases) -> str:
    """Markdown: a table for each type, and the count of wins, ties and losses."""
    tables, tallies = [], []
    for dtype in axes(found)[1]:
        of_type = {name: case for (name, its_dtype), case in found.items() if its_dtype == dtype}
        tables.append(table(dtype, of_type))
        tallies.append(tally(dtype, [case.default for case in of_type.values()]))
        if matched := [case.matched for case in of_type.values() if case.matched]:
            tallies.append(tally(f"{dtype} at precision {MATCHED_PRECISIONS[dtype]}", matched))
    runs = " or ".join(map(str, sorted({case.runs for case in found.values()})))
    return "\n\n".join([*tables, f"Medians of {runs} runs. A lead within {TIE:.0%} of 1 is a tie.", "\n".join(tallies)])
