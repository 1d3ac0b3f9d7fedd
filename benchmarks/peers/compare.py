"""Holds Madang's readings from bench.py against the best peer's. Exits with 1 if a target is missed."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

Reading = dict[str, Any]


class Measure(NamedTuple):
    name: str
    value: Callable[[Reading], float | None]
    target: float | None = None  # against the best peer
    more_is_better: bool = False


def _in(outer: str, inner: str) -> Callable[[Reading], float | None]:
    return lambda reading: reading.get(outer, {}).get(inner)


def _turns(span: str) -> Callable[[Reading], float | None]:
    return lambda reading: reading["p50_ms"] if reading.get("turns") == span else None


def _throughput(reading: Reading) -> float | None:
    return reading.get("turns_per_s") if reading["phase"] == "load" else None


MEASURES = (
    Measure("A turn, median of turns 2 to 31, ms", _turns("2-31"), 0.1),
    Measure("... of turns 191 to 200, ms", _turns("191-200")),
    Measure("Turns a second, 50 sessions, model at 200 ms", _throughput, 10, more_is_better=True),
    Measure("First start to first answer, s", _in("boot", "wall_s"), 0.5),
    Measure("Restart to first answer, s", _in("restart", "wall_s")),
    Measure("Idle PSS, MB", _in("idle_mb", "pss"), 0.6),
    Measure("Idle CPU in 20 s, ms", lambda reading: reading.get("idle_cpu_ms_in_20s")),
    Measure("First request, characters / 4", lambda reading: reading.get("approx_tokens"), 0.5),
    Measure("Default install without bytecode, MB", lambda reading: reading.get("install_mb"), 1),
    Measure("`--help`, ms", _in("--help", "wall_ms"), 0.5),
)

# A quick figure counts only if the work was done.
FAULTS: dict[str, Callable[[Reading], bool]] = {
    "The prefix changed": lambda it: "prefix" in it and it["prefix"]["whole_request_reused"] < it["prefix"]["pairs"],
    "Turns were lost under load": lambda it: it.get("answered_of_200", 200) < 200,
    "Histories were lost under load": lambda it: it.get("histories_intact_of_50", 50) < 50,
    "The tool did not run": lambda it: it.get("tool_ran") is False,
    "A turn that was cut off did not resume": lambda it: it.get("resumed_unprompted_after_s", 0) is None,
    "Over two clock ticks of CPU were used at idle": lambda it: it.get("idle_cpu_ms_in_20s", 0) > 20,
}


def values_of(measure: Measure, readings: Iterable[Reading]) -> dict[str, list[float]]:
    found = defaultdict(list)
    for reading in readings:
        if (value := measure.value(reading)) is not None:
            found[reading["system"]].append(value)
    return found


def shown(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def cell(values: list[float]) -> str:
    if not values:
        return ""
    spread = f" ({shown(min(values))} to {shown(max(values))})" if min(values) != max(values) else ""
    return shown(statistics.median(values)) + spread


def ratio_of(measure: Measure, found: dict[str, list[float]]) -> float | None:
    medians = {system: statistics.median(values) for system, values in found.items()}
    ours = medians.pop("madang", None)
    if ours is None or not medians or not all(medians.values()):
        return None
    return ours / (max if measure.more_is_better else min)(medians.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readings", type=Path, help="the lines that bench.py printed; repeated runs give a median")
    readings = [json.loads(line) for line in parser.parse_args().readings.read_text().splitlines() if line.strip()]
    systems = list(dict.fromkeys(reading["system"] for reading in readings))
    faults = [f"{it['system']} failed in {it['phase']}: {it['failed']}" for it in readings if "failed" in it]
    ours = [it for it in readings if it["system"] == "madang"]
    faults += [name for name, shows in FAULTS.items() if any(map(shows, ours))]
    print("|", *(f"| {system}" for system in systems), "| Against the best peer | Target |")
    print("|---" * (len(systems) + 3) + "|")
    for measure in MEASURES:
        found = values_of(measure, readings)
        ratio, target = ratio_of(measure, found), measure.target
        if target and ratio is None:
            faults.append(f"Not measured beside a peer: {measure.name}")
        elif target and ratio and (ratio < target if measure.more_is_better else ratio > target):
            faults.append(f"Missed: {measure.name}")
        cells = [*(cell(found.get(system, [])) for system in systems), shown(ratio) if ratio else "", target or ""]
        print(f"| {measure.name}", *(f"| {text}" for text in cells), "|")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
