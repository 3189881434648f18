"""What has no peer: the fixed cost of a call, the import, and growth with size."""

import os
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

import torch

import treetorch as tt

from .harness import seconds


def fixed_costs():
    """Seconds for each verb on a dict of two small tensors."""
    tree = {"x": torch.zeros(4, 2), "y": torch.zeros(4)}
    row, arrays = tt.index(tree, 0), tt.to_numpy(tree)
    verbs = {
        "tree.map": lambda: tt.tree.map(lambda x: x, tree),
        "to": lambda: tt.to(tree, "cpu"),
        "to_": lambda: tt.to_(tree, "cpu"),
        "detach": lambda: tt.detach(tree),
        "to_numpy": lambda: tt.to_numpy(tree),
        "from_numpy": lambda: tt.from_numpy(arrays),
        "cat": lambda: tt.cat([tree, tree]),
        "stack": lambda: tt.stack([tree, tree]),
        "collate": lambda: tt.collate([row, row]),
        "uncollate": lambda: tt.uncollate(tree),
        "num_rows": lambda: tt.num_rows(tree),
        "index": lambda: tt.index(tree, 0),
        "assign_": lambda: tt.assign_(tree, 0, row),
        "split": lambda: tt.split(tree, 2),
        "iter_batches": lambda: tt.iter_batches(tree, 4),
        "describe": lambda: tt.describe(tree),
    }
    return {n: statistics.median(seconds(f, 500) for _ in range(9)) for n, f in verbs.items()}


def import_times(rounds):
    """Median seconds for a new interpreter to import each package, taken in turn."""
    times = {"torch": [], "treetorch": []}
    for _ in range(rounds):
        for package, samples in times.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", f"import {package}"], check=True)
            samples.append(time.perf_counter() - start)
    return {package: statistics.median(samples) for package, samples in times.items()}


def _tree(rows, leaves=4):
    return {f"leaf{i}": torch.ones(rows, 8) for i in range(leaves)}


def _epoch(data):
    def bare():
        for rows in torch.randperm(len(data["leaf0"])).split(256):
            yield [leaf.index_select(0, rows) for leaf in data.values()]

    return lambda: tt.iter_batches(data, 256, shuffle=True), bare


def _cast(tree):
    return lambda: tt.to(tree, torch.float64), lambda: [leaf.double() for leaf in tree.values()]


def _join(verb, bare, count):
    trees = [_tree(64) for _ in range(count)]
    return lambda: verb(trees), lambda: [bare([tree[key] for tree in trees]) for key in trees[0]]


# Each gives our call and the bare torch calls, which show how much of the growth is the machine's.
GROWTH = {
    "shuffled epoch, from 500,000 rows": lambda n: _epoch(_tree(500_000 * n)),
    "shuffled epoch, from 200 leaves": lambda n: _epoch(_tree(4096, 200 * n)),
    "to, from 5,000 leaves": lambda n: _cast(_tree(64, 5000 * n)),
    "cat, from 5,000 inputs": lambda n: _join(tt.cat, torch.cat, 5000 * n),
    "collate, from 5,000 samples": lambda n: _join(tt.collate, torch.stack, 5000 * n),
}


class Cost(NamedTuple):
    seconds: float
    bare_seconds: float
    peak: float


def growth():
    """The cost at the size and at ten times it, each in a new process."""

    def run(name, factor):
        command = [sys.executable, "-m", "benchmarks.costs", name, str(factor)]
        # Or glibc recycles the small results, and maps fresh pages for the large ones alone.
        environment = {**os.environ, "MALLOC_MMAP_THRESHOLD_": str(2**22)}
        return Cost(*map(float, subprocess.check_output(command, env=environment).split()))

    return {name: [run(name, 1), run(name, 10)] for name in GROWTH}


def memory(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))


def _measure_growth(name, factor):
    torch.set_num_threads(1)
    work, bare = GROWTH[name](factor)
    with open("/proc/self/clear_refs", "w") as control:  # resets the peak
        control.write("5")
    before = memory("VmRSS")
    seconds(work, 1)
    peak = memory("VmHWM") - before
    rounds = [(seconds(work, 1), seconds(bare, 1)) for _ in range(7)]
    print(*map(statistics.median, zip(*rounds, strict=True)), peak)


if __name__ == "__main__":
    _measure_growth(sys.argv[1], int(sys.argv[2]))
