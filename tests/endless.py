"""`python tests/endless.py` gives the verbs trees without end, and prints what became of each.

Each runs in a new process. That has no freed memory to reuse, so its peak shows what the call took.
"""

import ctypes
import functools
import gc
import json
import multiprocessing
import re
from pathlib import Path

import torch

import treetorch as tt

X = torch.zeros(2)
NO_HUGE_PAGES = 41  # PR_SET_THP_DISABLE

VERBS = {
    "leaves": tt.tree.leaves,
    "map": lambda x: tt.tree.map(lambda *x: x[0], x, x),
    "to": lambda x: tt.to(x, torch.float64),
    "detach": tt.detach,
    "cat": lambda x: tt.cat([x, x]),
    "collate": lambda x: tt.collate([x, x]),
    "padded collate": lambda x: tt.collate([x, x], pad=0),
    "index": lambda x: tt.index(x, 0),
    "describe": tt.describe,
}
VERBS_OF_LISTS = {
    "two sequences": VERBS["padded collate"],
    "a later sequence": lambda x: tt.collate([[1], x], pad=0),
    "to_tensor": lambda x: tt.utils.to_tensor(x, torch.int64),
}


def doubled(leaf, times, make=tuple):
    for _ in range(times):
        leaf = make((leaf, leaf))
    return leaf


def cases():
    """The name of each, its call, and the words that its error must have."""
    long, deep, cycle = [X + n for n in range(10_000)], [1], []
    long.append(long)
    cycle += [cycle] * 10_000
    for _ in range(1200):
        deep = [deep]
    for name, verb in VERBS.items():
        yield f"{name}, a long list in itself", functools.partial(verb, long), ["contains itself"]
        leaves = {} if name in ("to", "detach") else {"tensor": X, "number": 1, "nothing": ()}
        for what, leaf in leaves.items():
            call = functools.partial(verb, doubled(leaf, 40))
            yield f"{name}, {what} doubled", call, ["too many repeats", "100,000,000"]
    lists = {"200 levels": deep, "itself": cycle, "repeats": doubled(1, 40, list)}
    for name, verb in VERBS_OF_LISTS.items():
        for problem, nested in lists.items():
            yield f"{name}, {problem}", functools.partial(verb, nested), [problem]


def memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def outcome(name):
    """Its error, and the memory that it took."""
    before = memory("VmRSS")
    try:
        CALLS[name]()
    except tt.TreeError as error:
        return str(error), memory("VmHWM") - before
    return "no error", 0


if __name__ == "__main__":
    CALLS = {name: call for name, call, _ in cases()}
    gc.freeze()
    ctypes.CDLL(None).prctl(NO_HUGE_PAGES, 1, 0, 0, 0)  # they would round the peak up
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        print(json.dumps(dict(zip(CALLS, pool.map(outcome, CALLS, chunksize=1), strict=True))))
