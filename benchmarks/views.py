"""Subsets, windows, packs and mixes."""

import bisect
import random
import tempfile
from pathlib import Path

import datasets
import grain
import numpy as np
import pyarrow as pa
import torch
from numpy.lib.stride_tricks import sliding_window_view
from trl import pack_dataset

import treetorch as tt
from treetorch.data import Mix, Packs, Subset, Windows

from .batching import tabular
from .harness import Case, cost_of, values_of

LENGTH = 2048
NO_THREADS = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)  # its fastest, in memory
from_numpy = torch.from_numpy


def epoch_of(data, batch_size):
    return lambda: iter(tt.BatchLoader(data, batch_size, shuffle=True, seed=0))


def sorted_rows(batches):
    """For an epoch in any order. The first numbers of a row tell it from the others."""
    leaves = [np.concatenate(leaf) for leaf in zip(*map(values_of, batches), strict=True)]
    order = np.lexsort(leaves[0].reshape(len(leaves[0]), -1).T[:3])
    return [leaf[order] for leaf in leaves]


def shuffled(rows):
    return rows[torch.randperm(len(rows)).numpy()]


def in_batches(rows, batch_size):
    return (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))


def lengths_of(count):
    """Log-normal, with a median of 245 tokens, and cut at `LENGTH`."""
    return np.random.default_rng(0).lognormal(5.5, 1, count).clip(1, LENGTH).astype(np.int64)


def documents(lengths):
    tokens = np.random.default_rng(0).integers(1, 50_000, lengths.sum(), np.int32)
    return tt.Ragged(tokens, np.append(0, lengths.cumsum()))


def subset():
    data = tabular(250_000)
    rows = torch.randperm(250_000)[:200_000].sort().values
    arrays = {key: leaf.numpy() for key, leaf in data.items()}

    def by_hand():
        for batch in in_batches(shuffled(rows.numpy()), 256):
            yield {key: from_numpy(array.take(batch, 0)) for key, array in arrays.items()}

    return Case(
        "shuffled epoch of a Subset, 200,000 of 250,000 tabular rows, batch 256",
        epoch_of(Subset(data, rows), 256),
        {"the copied rows": epoch_of(tt.index(data, rows), 256), "NumPy's take by hand": by_hand},
        summary=sorted_rows,
    )


def windows(features):
    series = {"x": torch.randn(200_000, features), "y": torch.randn(200_000)}
    groups = np.arange(200_000) // 2000
    starts = np.flatnonzero(groups[:-47] == groups[47:])
    sliding = {
        k: np.moveaxis(sliding_window_view(x.numpy(), 48, 0), -1, 1) for k, x in series.items()
    }
    unfolded = {key: x.unfold(0, 48, 1).movedim(-1, 1) for key, x in series.items()}

    def with_sliding_view():
        for rows in in_batches(shuffled(starts), 64):
            yield {key: from_numpy(array[rows]) for key, array in sliding.items()}

    def with_unfold():
        for rows in from_numpy(shuffled(starts)).split(64):
            yield {key: leaf.index_select(0, rows) for key, leaf in unfolded.items()}

    return Case(
        f"shuffled epoch of Windows, 48 rows of {features + 1} floats, batch 64",
        epoch_of(Windows(series, 48, groups=groups), 64),
        {"NumPy's sliding view": with_sliding_view, "unfold and index_select": with_unfold},
        summary=sorted_rows,
    )


def best_fit_by_hand(lengths):
    """The documents of each pack."""
    rooms, packs_with_room, packs = [], {}, []
    for document in np.argsort(-lengths, kind="stable").tolist():
        size = int(lengths[document])
        if (place := bisect.bisect_left(rooms, size)) == len(rooms):
            packs.append(pack := [])
            room = LENGTH
        else:
            pack = packs_with_room[room := rooms[place]].pop()
            if not packs_with_room[room]:
                del packs_with_room[room], rooms[place]
        pack.append(document)
        if room - size not in packs_with_room:
            bisect.insort(rooms, room - size)
        packs_with_room.setdefault(room - size, []).append(pack)
    return packs


def fitting():
    lengths = lengths_of(200_000)
    ids = documents(lengths)
    column = pa.ListArray.from_arrays(ids.offsets.astype(np.int32), ids.values)
    dataset = datasets.Dataset(pa.table({"input_ids": column}), fingerprint="documents")
    datasets.disable_progress_bars()

    def with_trl():
        # All documents at once give as few packs as ours. Its default of 1,000 is slower.
        return len(pack_dataset(dataset, LENGTH, "bfd", {"batch_size": None}))

    name = "fitting 200,000 documents into Packs of 2,048"
    ours = lambda: len(Packs(ids, LENGTH))  # noqa: E731
    yield Case(name, ours, {"best fit by hand": lambda: len(best_fit_by_hand(lengths))})
    yield Case(f"{name}, against TRL", ours, {"TRL's pack_dataset": with_trl}, most_rounds=3)


def packs_by_hand(tokens, spans_of_packs):
    """Each pack is a list of the starts and stops of its pieces."""
    steps = np.arange(LENGTH)
    for packs in in_batches(spans_of_packs, 8):
        ids, segments = (
            np.zeros((len(packs), LENGTH), np.int32),
            np.zeros((len(packs), LENGTH), int),
        )
        positions = np.empty_like(segments)
        for spans, own_ids, own_positions, own_segments in zip(packs, ids, positions, segments):  # noqa: B905
            end = 0
            for number, (start, stop) in enumerate(spans, 1):
                part = slice(end, end := end + stop - start)
                own_ids[part], own_segments[part] = tokens[start:stop], number
                own_positions[part] = steps[: stop - start]
            own_positions[end:] = steps[: LENGTH - end]
        yield from_numpy(ids), from_numpy(positions), from_numpy(segments)


def packed_epochs():
    lengths = lengths_of(5000)
    lengths = np.append(lengths, -lengths.sum() % LENGTH)  # Grain numbers padding in another way
    ids = documents(lengths)
    packs = Packs({"ids": ids, "n": np.arange(len(ids))}, LENGTH)
    bounds = ids.offsets.tolist()
    members = tt.index(packs, slice(None)).data["n"]
    spans = [[(bounds[n], bounds[n + 1]) for n in pack] for pack in members]
    name = "shuffled epoch of Packs, 8 of 2,048 a batch"
    yield Case(
        name,
        epoch_of(Packs(ids, LENGTH), 8),
        {"NumPy by hand": lambda: packs_by_hand(ids.values, random.sample(spans, len(spans)))},
        summary=sorted_rows,
    )

    samples = grain.MapDataset.source([{"ids": row} for row in ids]).to_iter_dataset(NO_THREADS)

    def fitted_by_grain(packer):
        options = {"length_struct": {"ids": LENGTH}, "num_packing_bins": 128, "shuffle_bins": False}
        return lambda: (batch["ids"] for batch in packer(samples, **options).batch(8))

    def tokens_of(packs):
        return (batch.data for batch in epoch_of(packs, 8)())

    # Grain fits the documents anew in each epoch, and `Packs` only before the first.
    fitted = Packs(ids, LENGTH)
    for title, ours in {
        f"{name}, against Grain": lambda: tokens_of(fitted),
        "the same with fitting their 5,000 documents": lambda: tokens_of(Packs(ids, LENGTH)),
    }.items():
        peers = {
            "Grain's first fit": fitted_by_grain(grain.experimental.FirstFitPackIterDataset),
            "Grain's best fit": fitted_by_grain(grain.experimental.BestFitPackIterDataset),
        }
        yield Case(title, ours, peers, summary=token_counts, most_rounds=7)

    def with_grain():
        cut = grain.experimental.ConcatThenSplitIterDataset(samples, length_struct={"ids": LENGTH})
        for batch in cut.batch(8):
            numbers = (batch[f"ids_{field}"].astype(int) for field in ("positions", "segment_ids"))
            yield batch["ids"], *numbers

    yield Case(
        "cutting 5,000 documents into Packs, and an epoch of them",
        lambda: iter(tt.BatchLoader(Packs(ids, LENGTH, fit="cut"), 8)),
        {"Grain's ConcatThenSplit": with_grain},
        most_rounds=7,
    )


def token_counts(batches):
    return np.bincount(np.concatenate(list(batches)).ravel())[1:]


def mix():
    """An epoch has each row of the large source once, and each of the small one four times."""
    sources = [torch.randn(rows, 32) for rows in (40_000, 2500)]
    arrays = [source.numpy() for source in sources]
    joined = np.concatenate(arrays)

    def with_grain():
        each = [grain.MapDataset.source(x).shuffle(seed=0).repeat() for x in arrays]
        return iter(
            grain.MapDataset.mix(each, [4, 1])[:50_000].batch(256).to_iter_dataset(NO_THREADS)
        )

    def by_hand():
        rows = np.append(np.arange(40_000), np.tile(np.arange(40_000, 42_500), 4))
        return (from_numpy(joined.take(batch, 0)) for batch in in_batches(shuffled(rows), 256))

    name, ours = (
        "epoch of a Mix of two arrays, batch 256",
        epoch_of(Mix(sources, [4, 1], rows=50_000), 256),
    )
    yield Case(name, ours, {"NumPy by hand, on a joined copy": by_hand}, summary=sorted_rows)
    yield Case(
        f"{name}, against Grain",
        ours,
        {"Grain's mix": with_grain},
        summary=sorted_rows,
        most_rounds=5,
    )


def cases():
    yield subset()
    yield windows(1)
    yield windows(7)
    yield from fitting()
    yield from packed_epochs()
    yield from mix()


def cost_of_fitting(count):
    lengths = lengths_of(count)
    ids = tt.Ragged(np.broadcast_to(np.uint16(1), lengths.sum()), np.append(0, lengths.cumsum()))
    full = lengths.sum() / (len(Packs(ids, LENGTH)) * LENGTH)
    return f"Fitting {count:,} documents, {full:.3%} full", cost_of(lambda: Packs(ids, LENGTH), 3)


def cost_of_windows(count):
    with tempfile.TemporaryDirectory() as folder:
        tokens = np.memmap(Path(folder) / "tokens", np.uint16, "w+", shape=count)

        def first_batch():
            assert next(epoch_of(Windows(tokens, 1024), 8)()).shape == (8, 1024)

        return f"`Windows` of {count:,} tokens, up to the first batch", cost_of(first_batch, 101)


def at_scale():
    """For each piece of work, its seconds and its peak memory."""
    fitted = map(cost_of_fitting, (200_000, 10**6, 10**7))
    return dict([*fitted, *map(cost_of_windows, (10**9, 10**12))])
