"""Shuffled rows of a real file of 2 GiB, when it is not in the system's cache and when it is."""

import itertools
import json
import mmap
import random
import resource
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import treetorch as tt
from treetorch._batches.read_ahead import ReadAhead

from .harness import OURS
from .mapped import WIDTH, mapped_rows, write_numbered_rows

ROWS, BATCH = 1 << 19, 256
ORDER = tt.cat(tt.BatchLoader(np.arange(ROWS), BATCH, shuffle=True, seed=0)).reshape(-1, BATCH)


def ours(rows):
    return tt.BatchLoader(rows, BATCH, shuffle=True, seed=0)


def without_advice(rows):
    with mock.patch.object(ReadAhead, "of", lambda _: None):
        yield from ours(rows)


def by_indexing(rows):
    plain = np.asarray(rows)
    return (plain.take(positions, 0) for positions in ORDER)


def with_advice_by_hand(rows):
    def ask_for(batches):
        for row in np.sort(batches, None).tolist():
            rows._mmap.madvise(mmap.MADV_WILLNEED, row * 4 * WIDTH, 4 * WIDTH)

    ask_for(ORDER[:1])
    for step, batch in enumerate(by_indexing(rows)):
        ask_for(ORDER[step + 1 : step + 2])
        yield batch


CONTENDERS = {
    OURS: ours,
    "itself without advice": without_advice,
    "NumPy's indexing": by_indexing,
    "`madvise` by hand": with_advice_by_hand,
}


def seconds_for(batches_of, rows, steps, is_cold):
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_inblock, time.perf_counter()
    seen = [batch[:, 0].copy() for batch in itertools.islice(batches_of(rows), steps)]
    taken = time.perf_counter() - start
    assert np.array_equal(seen, ORDER[:steps])
    has_read = resource.getrusage(resource.RUSAGE_SELF).ru_inblock > before
    assert has_read or not is_cold, "no disk was read. Set TMPDIR to a folder on one."
    return taken


def compare(file, steps, is_cold, rounds):
    """As in `harness.measure`, ratios are taken within a round."""
    warm = None if is_cold else mapped_rows(file, is_cold=False)
    if not is_cold:
        warm.max()  # this maps every page
    runs = [
        {
            name: seconds_for(
                CONTENDERS[name],
                mapped_rows(file, is_cold=True) if is_cold else warm,
                steps,
                is_cold,
            )
            for name in random.Random(number).sample(list(CONTENDERS), len(CONTENDERS))
        }
        for number in range(rounds)
    ]
    own = statistics.median(run[OURS] for run in runs)
    return {
        name: own * statistics.median(run[name] / run[OURS] for run in runs) for name in CONTENDERS
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        write_numbered_rows(file := Path(folder) / "rows.bin", range(ROWS))
        times = {
            "The first 16 batches, cold": compare(file, 16, True, 7),
            "A whole epoch, cold": compare(file, len(ORDER), True, 5),
            "A whole epoch, warm": compare(file, len(ORDER), False, 21),
        }
    print(json.dumps(times))
