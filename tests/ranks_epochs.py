"""The checks of loaders that `ranks.py` runs in each of several real gloo processes."""

import contextlib
import datetime
import itertools
import json
import logging
import pickle
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from helpers import assert_equal, tree_error
from parquet_files import ROWS, decoding, table_of, write_folder
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader, IterableDataset

import treetorch as tt
from treetorch._orders import agreement
from treetorch._tree.torch_private import group_store
from treetorch.distributed import all_gather

BUILT_BEFORE_THE_GROUP = tt.BatchLoader(torch.arange(6), 1)
SHUFFLED_BEFORE_THE_GROUP = tt.BatchLoader(torch.arange(50), 4, shuffle=True)


def table(rows):
    ids = tt.Ragged.from_rows([[row] * (1 + row % 4) for row in range(rows)])
    return {"row": torch.arange(rows), "name": list(map(str, range(rows))), "ids": ids}


def on_all_ranks(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


@contextlib.contextmanager
def timeout_of(seconds):
    store = group_store(dist.group.WORLD)
    before = store.timeout
    store.set_timeout(datetime.timedelta(seconds=seconds))
    yield
    store.set_timeout(before)


def a_loader_reads_its_rank_when_it_is_needed(rank, size):
    assert len(BUILT_BEFORE_THE_GROUP) == 6 // size
    assert tt.cat(BUILT_BEFORE_THE_GROUP).tolist() == list(range(rank, 6, size))
    assert tt.cat(tt.BatchLoader(torch.arange(6), 1, world_size=1)).tolist() == list(range(6))
    with pytest.raises(ValueError, match="world_size=8 is more than the process group's"):
        tt.BatchLoader(torch.arange(16), 1, world_size=8)


def the_default_seed_is_0(rank, size):
    torch.manual_seed(rank)
    late = tt.BatchLoader(torch.arange(50), 4, shuffle=True)
    assert_equal(list(SHUFFLED_BEFORE_THE_GROUP), list(late))
    assert late.state_dict()["seed"] == 0


def the_loader_finds_its_rank(rank, size):
    loader = tt.BatchLoader(torch.arange(25), 2, shuffle=True, uneven="exact")
    first = next(under_way := iter(loader))
    resumed = tt.BatchLoader(torch.arange(25), 3, shuffle=True, uneven="exact")
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    under_way.close()
    assert sorted(all_gather(torch.cat([first, *resumed])).tolist()) == list(range(25))


def each_row_is_collected_once_in_the_order_of_the_data(rank, size):
    grouped = {"group_by": "ids", "max_tokens": 8}
    for rows, shuffle, more, uneven in [
        *itertools.product((7, 13), (False, True), ({}, grouped), (None, "pad", "exact")),
        (1, False, {}, "exact"),
        (2, True, grouped, "exact"),
        (1, True, {}, None),
    ]:
        loader = tt.BatchLoader(table(rows), 3, shuffle=shuffle, uneven=uneven, **more)
        outputs = list(loader)
        tt.tree.assert_close(loader.collect(outputs), table(rows))
        if uneven is None and rows > 1:
            assert sorted(all_gather(tt.cat(outputs))["row"].tolist()) == list(range(rows))
            assert len(set(on_all_ranks(len(outputs)))) == 1
    loader = tt.BatchLoader(table(7), 2, pad=-1, shuffle=True)
    assert_equal(loader.collect(loader, pad=-1)["ids"], table(7)["ids"].padded(-1))
    # Each rank pads its own outputs first, and they must not be truncated a second time.
    loader = tt.BatchLoader(table(3), 1, uneven="exact")
    for multiple in (1, 4):
        pad = tt.Pad(-1, side="left", truncate=2, multiple_of=multiple, mask="seen")
        tt.tree.assert_close(loader.collect(loader, pad=pad), tt.cat([table(3)], pad=pad))


def processes_of_one_rank_are_collected_once(rank, size):
    loader = tt.BatchLoader(table(7), 2, shuffle=True, rank=min(rank, 1), world_size=2)
    tt.tree.assert_close(loader.collect(loader), table(7))


def every_rank_raises_if_one_cannot_collect(rank, size):
    loader = tt.BatchLoader(table(13), 2)
    outputs = list(loader)
    tree_error(lambda: loader.collect(outputs[rank == 1 :]), "on rank 1", "outputs, for the")
    loader = tt.BatchLoader(table(13), 2, uneven="drop")
    with pytest.raises(ValueError, match="1 of the 13 rows have no output"):
        loader.collect(loader)
    loader = tt.BatchLoader(table(60), 2, shuffle=True, seed=rank, rank=rank, world_size=size)
    with pytest.raises(ValueError, match="all with one seed"):
        loader.collect(loader)


def ranks_that_differ_all_raise(rank, size):
    def at_epoch(epoch):
        loader = tt.BatchLoader(table(30), 2, shuffle=True)
        loader.set_epoch(epoch)
        return loader

    is_last, rows = rank == size - 1, torch.arange(30)
    for words, make in [
        ("seed=4", lambda: tt.BatchLoader(rows, 2, shuffle=True, seed=42 + rank)),
        ("seed=4", lambda: tt.data.BatchSampler(30, 30, shuffle=True, seed=42 + is_last)),
        ("epoch=1 against 0", lambda: at_epoch(int(is_last))),
        ("batch_size=3 against 2", lambda: tt.BatchLoader(rows, 2 + is_last)),
        ("rows=29 against 30", lambda: tt.BatchLoader(rows[int(is_last) :], 2)),
        ("mix=", lambda: tt.BatchLoader(tt.data.Mix([rows, rows], [1, 1 + is_last]), 2)),
        ("other data", lambda: tt.BatchLoader(tt.data.Subset(rows * 0, [rank] * 30), 2)),
        ("other data", lambda: tt.BatchLoader(rows + 30 * rank, 2)),
        ("other data", lambda: tt.BatchLoader(torch.rand(30, 999) + rank / 7, 2)),
        ("other data", lambda: tt.BatchLoader([rows, [f"{rank}-{n}" for n in range(30)]], 2)),
    ]:
        with pytest.raises(ValueError, match=f"^Batch.*does not run the pass.*{words}.*size=1"):
            list(make())


def the_error_comes_early_in_a_long_pass(rank, size):
    loader, steps = tt.BatchLoader(torch.arange(10**5), 2, shuffle=True, seed=rank), 0
    with pytest.raises(ValueError, match="seed="):
        for steps, _ in enumerate(loader):
            time.sleep(0.01)
            if steps == 0:
                dist.barrier()
    assert steps < 200


def ranks_may_differ_in_what_does_not_matter(rank, size):
    floats = torch.arange(30.0) * (1 + rank * 2e-7)
    entries = [("x", floats), ("log", f"rank{rank}.txt"), ("objects", [object() for _ in floats])]
    loader = tt.BatchLoader(dict(entries[:: 1 if rank else -1]), 2, seed=rank)
    assert len(list(loader)) == 15 // size + (size == 2)


def a_rank_may_be_late(rank, size):
    for late, batch_size in itertools.product((0, size - 1), (2, 30)):
        dist.barrier()
        time.sleep(0.4 * (rank == late))
        loader = tt.BatchLoader(table(30), batch_size, shuffle=True)
        with (
            mock.patch.object(agreement, "_SECONDS_IN_SILENCE", 0),
            mock.patch.object(logging.getLogger("treetorch"), "warning") as warning,
        ):
            epochs = [list(loader) for _ in range(3)]
        assert rank == late or late in warning.call_args_list[0].args[2]
        tt.tree.assert_close(loader.collect(epochs[-1]), table(30))


def a_rank_may_look_alone(rank, size):
    for looker, batch_size in itertools.product((0, 1), (2, 30)):
        loader = tt.BatchLoader(table(30), batch_size, shuffle=True)
        for _ in range(2):
            if rank == looker:
                next(iter(loader))
            states = on_all_ranks(loader.state_dict())
            assert states == states[:1] * size
            tt.tree.assert_close(loader.collect(loader), table(30))
    sampler = tt.data.BatchSampler(12, 2, shuffle=True)
    loader = DataLoader(range(12), batch_sampler=sampler, num_workers=1)
    if rank == 0:
        next(iter(loader))
    assert sampler.collect(loader).tolist() == list(range(12))


def passes_may_be_left_nested_and_on_threads(rank, size):
    outer, inner = (tt.BatchLoader(table(rows), 2, shuffle=True) for rows in (31, 17))
    list(itertools.islice(outer, 3))
    assert len([list(inner) for _ in outer]) == len(outer)

    def run(loader):
        time.sleep(0.1 * ((loader is outer) == rank))
        return list(loader)

    with ThreadPoolExecutor(2) as pool:
        outputs, _ = pool.map(run, (outer, inner))
    tt.tree.assert_close(outer.collect(outputs), table(31))


def a_rank_must_not_evaluate_alone(rank, size):
    def evaluate(batch_size, **options):
        loader = tt.BatchLoader(table(19), batch_size, **options)
        return loader.collect(list(loader))

    for lonely, batch_size in [(0, 2), (1, 3), (0, 19), (1, 20)]:
        evaluate(batch_size)  # that all have run a like pass is no excuse
        if rank == lonely:
            with timeout_of(0.2), pytest.raises(ValueError, match=r"not begun.*world_size=1"):
                evaluate(batch_size)
            tt.tree.assert_close(evaluate(batch_size, world_size=1), table(19))
        dist.barrier()
        tt.tree.assert_close(evaluate(batch_size), table(19))
    # If the others go on to another pass, nobody has to wait for the timeout.
    with pytest.raises(ValueError, match="does not run the pass"):
        list(tt.BatchLoader(table(19 if rank == 0 else 40), 2))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(tt.BatchLoader(torch.arange(12), 2))


def a_forked_worker_shares_without_the_store(rank, size):
    if rank == 0:
        loader = DataLoader(Stream(), None, num_workers=1, multiprocessing_context="fork")
        assert torch.cat(list(loader)).tolist() == list(range(0, 12, size))
    dist.barrier()


def a_stored_loader_has_no_rank(rank, size):
    stored = pickle.dumps(tt.BatchLoader(torch.arange(12), 12))
    with mock.patch.object(dist, "is_initialized", return_value=False):
        assert tt.cat(pickle.loads(stored)).tolist() == list(range(12))


def parquet_files_are_shared_collected_and_compared(rank, size):
    with tempfile.TemporaryDirectory() as folder:
        view = tt.data.Parquet(write_folder(folder), shuffle_buffer=50)
        loader = tt.BatchLoader(view, 16, shuffle=True)
        with decoding() as decoded:
            collected = loader.collect(list(loader))
        tt.tree.assert_close(collected, tt.from_table(table_of(range(ROWS))))
        assert sum(on_all_ranks(decoded.total())) < 27 + size  # the files have 27 row groups
        own = tt.data.Parquet(write_folder(folder, group=20 + rank))
        with pytest.raises(ValueError, match="other data"):
            list(tt.BatchLoader(own, 16))


def ranks_of_one_model_must_be_given_their_rank(rank, size):
    """The last check, since its mesh stays."""
    init_device_mesh("cpu", (size, 1), mesh_dim_names=("dp", "tp"))
    assert len(list(tt.BatchLoader(torch.arange(12), 12))) == 1
    mesh = init_device_mesh("cpu", (1, size), mesh_dim_names=("dp", "tp"))
    with pytest.raises(ValueError, match=r"mesh has dp=1.*rank=mesh.get_local_rank"):
        list(tt.BatchLoader(torch.arange(12), 12))
    place = {"rank": mesh.get_local_rank("dp"), "world_size": mesh["dp"].size()}
    assert tt.cat(tt.BatchLoader(torch.arange(12), 12, **place)).tolist() == list(range(12))


CHECKS = (
    a_loader_reads_its_rank_when_it_is_needed,
    the_default_seed_is_0,
    the_loader_finds_its_rank,
    each_row_is_collected_once_in_the_order_of_the_data,
    processes_of_one_rank_are_collected_once,
    every_rank_raises_if_one_cannot_collect,
    ranks_that_differ_all_raise,
    the_error_comes_early_in_a_long_pass,
    ranks_may_differ_in_what_does_not_matter,
    parquet_files_are_shared_collected_and_compared,
    a_rank_may_be_late,
    a_rank_may_look_alone,
    passes_may_be_left_nested_and_on_threads,
    a_rank_must_not_evaluate_alone,
    a_forked_worker_shares_without_the_store,
    a_stored_loader_has_no_rank,
    ranks_of_one_model_must_be_given_their_rank,
)
