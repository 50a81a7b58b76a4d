"""Times rivals in turn, so that a change in the machine's speed reaches them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def medians(trials: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each trial returns its own time. The first round only warms up, and each starts with a different rival."""
    names = list(trials)
    times: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds + 1):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            times[name].append(trials[name]())
    return {name: statistics.median(found[1:]) for name, found in times.items()}
