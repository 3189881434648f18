"""What has no peer: the fixed cost of a call, the import, and growth with size."""

import gc
import os
import resource
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np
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


def _jagged_batch(rows):
    nested = torch.nested.nested_tensor_from_jagged(
        torch.ones(2 * rows), torch.arange(rows + 1) * 2
    )
    wanted = torch.randint(rows, (32,))
    return lambda: tt.index(nested, wanted), lambda: nested.values().view(-1, 2)[wanted]


def _sparse_epoch(rows):
    indices = torch.stack([torch.arange(rows).repeat(4), torch.randint(50, (4 * rows,))])
    sparse = torch.sparse_coo_tensor(indices, torch.ones(4 * rows), check_invariants=False)
    return lambda: tt.iter_batches(sparse, 64, shuffle=True), sparse.coalesce


def _collate_fields(leaves, options):
    """Half of the fields have a fixed shape."""
    shapes = [[(5, 3) if i % 2 else (3 + n,) for i in range(leaves)] for n in range(4)]
    samples = [{f"leaf{i}": torch.ones(s) for i, s in enumerate(own)} for own in shapes]
    given = options(list(samples[0]))
    return lambda: tt.collate(samples, **given), lambda: [
        torch.cat([sample[key] for sample in samples]) for key in samples[0]
    ]


def _write(leaves):
    buffer = {f"leaf{i}": torch.ones(2, 5000) for i in range(leaves)}
    row = {key: torch.ones(5000) for key in buffer}
    return lambda: tt.assign_(buffer, 0, row), lambda: [
        x[0].copy_(row[k]) for k, x in buffer.items()
    ]


def _views(tree):
    def bare():
        return ([leaf[n : n + 4] for leaf in tree.values()] for n in range(0, 16, 4))

    return lambda: tt.iter_batches(tree, 4, copy=False), bare


# Each gives our call and the bare torch calls, which show how much of the growth is the machine's.
GROWTH = {
    "shuffled epoch, from 500,000 rows": lambda n: _epoch(_tree(500_000 * n)),
    "shuffled epoch, from 200 leaves": lambda n: _epoch(_tree(4096, 200 * n)),
    "to, from 5,000 leaves": lambda n: _cast(_tree(64, 5000 * n)),
    "cat, from 5,000 inputs": lambda n: _join(tt.cat, torch.cat, 5000 * n),
    "collate, from 5,000 samples": lambda n: _join(tt.collate, torch.stack, 5000 * n),
    "32 rows of a jagged tensor, from 100,000": lambda n: _jagged_batch(100_000 * n),
    "epoch of a sparse tensor, from 5,000 rows": lambda n: _sparse_epoch(5000 * n),
    "collate to a multiple, from 40 leaves": lambda n: _collate_fields(
        40 * n, lambda _: {"pad": 0, "pad_to_multiple_of": 8}
    ),
    "collate with ragged, from 300 names": lambda n: _collate_fields(
        300 * n, lambda names: {"ragged": names}
    ),
    "collate with using, from 300 names": lambda n: _collate_fields(
        300 * n, lambda names: {"using": dict.fromkeys(names, torch.cat)}
    ),
    "assign_ of 20 KB rows, from 300 leaves": lambda n: _write(300 * n),
    "epoch of views, from 1,000 leaves": lambda n: _views(_tree(16, 1000 * n)),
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


def limit_memory(headroom):
    """Private memory counts against this limit, and a file's pages do not. Workers inherit it."""
    limit = memory("VmData") + headroom
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    try:
        np.empty(2 * headroom, np.uint8)
    except MemoryError:
        return
    raise AssertionError("the limit has no effect")


def _measure_growth(name, factor):
    torch.set_num_threads(1)
    work, bare = GROWTH[name](factor)
    gc.freeze()  # the collector stays on, but need not walk torch's own objects
    with open("/proc/self/clear_refs", "w") as control:  # resets the peak
        control.write("5")
    before = memory("VmRSS")
    seconds(work, 1)
    peak = memory("VmHWM") - before
    rounds = [(seconds(work, 1), seconds(bare, 1)) for _ in range(7)]
    print(*map(statistics.median, zip(*rounds, strict=True)), peak)


if __name__ == "__main__":
    _measure_growth(sys.argv[1], int(sys.argv[2]))
