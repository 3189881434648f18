"""`python tests/leaks.py CALLS` fails if so many calls of a verb, good and bad, hold memory."""

import contextlib
import gc
import itertools
import sys

import numpy as np
import torch

import treetorch as tt
from treetorch._arrays import kernels

X, N, ROWS = torch.ones(8, 4), np.ones((8, 4), np.float32), torch.tensor([3, 1])
NUMBER, LISTS = np.float32(2), [[1000, 2.5], [3000]]
RAGGED, BROKEN = tt.Ragged(X, [0, 1, 3, 3, 8]), tt.Ragged(N, [0, 1, 3, 3, 8])
BROKEN.offsets[-1] = 9
SHARDS = tt.data.Shards([[X[:4], N[:4], RAGGED]] * 2)
PLACES, BOUNDS = np.arange(6), np.array([0, 2, 6])
INPUTS = [X, N, ROWS, NUMBER, *LISTS, LISTS[0][0], X.dtype, N.dtype, type(NUMBER), RAGGED.offsets]
PACKS, CUTS = tt.data.Packs(RAGGED, 1, fit="cut"), np.array([[0, 2]])
TEXT, MATRIX = tt.Column([f"row {n}" for n in range(8)]), np.empty((6, 2), np.int64)
INPUTS += [PLACES, BOUNDS, CUTS, TEXT[1], MATRIX]

# For each kernel, a call that works, and those that it gives up at each stage.
GOOD = {
    "index": lambda: tt.index([X, N], ROWS),
    "epoch": lambda: next(EPOCH),
    "shards and segments": lambda: (tt.index(SHARDS, ROWS), next(PADDED_EPOCH)),
    "packs": lambda: (tt.index(PACKS, ROWS), kernels.runs_of(PLACES, BOUNDS), RAGGED[:, 1:]),
    "join": lambda: (tt.cat([[X, N], [X, N]]), tt.collate([(N, NUMBER, 7), (X, NUMBER, 0.5)])),
    "pad": lambda: tt.collate([(X, LISTS[0]), (X[:2], LISTS[1])], pad=0),
    "shuffle": lambda: kernels.shuffle(PLACES, BOUNDS, PLACES),
    "assign_": lambda: tt.assign_([X, N], ROWS, [NUMBER, X[:2]]),
    "advice": lambda: kernels.advise(PLACES, BOUNDS),
    "tables": lambda: (tt.index([X, TEXT], ROWS), kernels.interleave([PLACES, PLACES], MATRIX)),
}
BAD = {
    "index": [lambda: tt.index([X, N], [0, 99]), lambda: tt.index([X, N], 99)],
    "epoch": [lambda: tt.index([X, N[:2]], ROWS)],
    "shards and segments": [lambda: tt.index(SHARDS, [0, 99]), lambda: BROKEN[ROWS]],
    "packs": [lambda: tt.index(kernels.number_pieces(CUTS, PLACES, 1), 0)],
    "join": [lambda: tt.cat([X, X, N]), lambda: tt.collate([1, 2**70])],
    "pad": [lambda: tt.collate([[1], [2, 2**70]], pad=0), lambda: tt.collate(LISTS, pad=1j)],
    "shuffle": [lambda: tt.index(kernels.shuffle(PLACES + 1, BOUNDS, PLACES), 0)],
    "assign_": [lambda: tt.assign_([N, X], 0, [1, 1e39]), lambda: tt.assign_([N, X], 0, [1, X])],
    "advice": [lambda: tt.index(kernels.advise(N, BOUNDS), 0)],
    "tables": [lambda: tt.index(kernels.interleave([PLACES, BOUNDS], MATRIX), 0)],
}
LOADER = tt.BatchLoader([X.repeat(64, 1), N.repeat(64, 0)], 2, shuffle=True)
EPOCH = itertools.chain.from_iterable(itertools.repeat(LOADER))
PADDED_LOADER = tt.BatchLoader(tt.cat([RAGGED] * 128), 2, pad=0)
PADDED_EPOCH = itertools.chain.from_iterable(itertools.repeat(PADDED_LOADER))


def run(name, calls):
    """One call in ten fails."""
    failing = itertools.cycle(BAD[name])
    for number in range(calls):
        if number % 10:
            GOOD[name]()
            continue
        with contextlib.suppress(tt.TreeError):
            next(failing)()
            raise AssertionError(f"a call of {name} did not fail")
    gc.collect()


def references_gained(calls):
    def after(count):
        for name in GOOD:
            run(name, count)
        return sum(map(sys.getrefcount, INPUTS))

    return -after(100) + after(calls)


def resident_bytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmRSS"))


def main(calls):
    assert tt.COMPILED
    for name in GOOD:
        run(name, 5000)
        before, references = resident_bytes(), sum(map(sys.getrefcount, INPUTS))
        run(name, calls)
        grown, gained = resident_bytes() - before, sum(map(sys.getrefcount, INPUTS)) - references
        print(f"{name}: {calls:,} calls, {grown:+,} bytes, {gained:+} references")
        # The smallest leak, of 16 bytes in every second failing call, would be 0.8 a call.
        assert grown < max(calls / 2, 2**18) and gained == 0


if __name__ == "__main__":
    main(int(sys.argv[1]))
