"""Timing contenders in turn, after checking that they give the same result."""

import dataclasses
import gc
import random
import statistics
import time
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch

OURS, LIMIT = "treetorch", "limit"
_SAMPLE_SECONDS = 0.02


@dataclasses.dataclass
class Case:
    """One piece of work. A contender that returns an iterator is timed to its end."""

    name: str
    ours: Callable
    peers: dict[str, Callable]
    # The bare torch calls on leaves already gathered. It builds no tree, so it is not compared.
    limit: Callable | None = None
    # Contenders that are shown, but that are not peers.
    others: dict[str, Callable] = dataclasses.field(default_factory=dict)
    # Where the contenders cannot give one order: what must be equal of their results.
    summary: Callable = lambda result: result
    most_rounds: int = 1000  # fewer, where a peer takes seconds


def values_of(result):
    """The leaves of any contender's result, found without treetorch."""
    if isinstance(result, torch.Tensor | np.ndarray | str | int | float):
        return [result]
    if dataclasses.is_dataclass(result):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    if isinstance(result, Mapping):
        result = [result[key] for key in sorted(result.keys())]
    return [leaf for part in result for leaf in values_of(part)]


def check_equal(name, found, expected):
    found = values_of(found)
    assert len(found) == len(expected), f"{name}: {len(found)} leaves against {len(expected)}"
    for left, right in zip(found, expected, strict=True):
        if isinstance(right, torch.Tensor | np.ndarray):
            left, right = torch.as_tensor(left), torch.as_tensor(right)
            assert left.dtype == right.dtype and torch.equal(left, right), name
        else:
            assert left == right, name


def seconds(function, calls):
    start = time.perf_counter()
    for _ in range(calls):
        result = function()
        if isinstance(result, Iterator):
            deque(result, maxlen=0)
    return (time.perf_counter() - start) / calls


def cost_of(work, rounds):
    """The median seconds, and the peak bytes that `tracemalloc` sees, which include NumPy's."""
    taken = statistics.median(seconds(work, 1) for _ in range(rounds))
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return taken, peak


def measure(case, rounds):
    """Seconds for each contender. A machine's speed drifts, so ratios are taken within a round."""
    contenders = {OURS: case.ours, **case.peers, **case.others}
    expected = values_of(case.summary(case.ours()))
    assert expected, case.name
    for name, function in {**case.peers, **case.others}.items():
        check_equal(f"{case.name}, {name}", case.summary(function()), expected)
    del expected
    if case.limit is not None:
        contenders[LIMIT] = case.limit
    first = {name: min(seconds(f, 1), seconds(f, 1)) for name, f in contenders.items()}
    own, ratios = [], {name: [] for name in contenders}
    # The collector stays on, but need not walk the benchmark's imports and data.
    gc.collect()
    gc.freeze()
    for number in range(min(rounds, case.most_rounds)):
        times = {
            name: seconds(contenders[name], max(1, round(_SAMPLE_SECONDS / first[name])))
            for name in random.Random(number).sample(list(contenders), len(contenders))
        }
        own.append(times[OURS])
        for name, taken in times.items():
            ratios[name].append(taken / times[OURS])
    gc.unfreeze()
    return {name: statistics.median(own) * statistics.median(r) for name, r in ratios.items()}
