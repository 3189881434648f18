"""A `Lazy` gives the batches of the array itself, and asks its source for their rows alone."""

import contextlib
import functools
import pickle
import threading
import time

import h5py
import numpy as np
import pytest
import torch
import zarr
from helpers import assert_equal, batches_of, seeded, tree_error
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from twins import assert_identical

import treetorch as tt
from treetorch.data import Lazy, Mix, Packs, Shards, Subset, TreeDataset, Windows

ROWS = 40
OFFSETS = np.cumsum([0, *[n * 7 % 6 for n in range(ROWS)]])
ARRAYS = {
    "image": np.arange(ROWS * 6, dtype=np.uint8).reshape(ROWS, 2, 3),
    "weight": np.arange(ROWS, dtype=np.float32),
    "tokens": np.arange(OFFSETS[-1], dtype=np.uint16),
}


class Strict:
    """Takes only what the contract promises, and notes each request."""

    def __init__(self, array):
        self.array, self.asked = array, []

    def __len__(self):
        return len(self.array)

    def __getitem__(self, rows):
        assert type(rows) is np.ndarray and rows.dtype == np.int64 and rows.ndim == 1
        assert (np.diff(rows, prepend=-1) > 0).all()
        self.asked.append(rows.tolist())
        return self.array[rows]


class Stacking(Strict):
    def __getitem__(self, rows):
        return np.stack([self.array[row] for row in rows])


class Listing(Strict):
    def __getitem__(self, rows):
        return np.array([self.array[row] for row in rows])


class Reusing(Strict):
    """Like a reader that seeks in one file, into one buffer."""

    def __getitem__(self, rows):
        self.buffer = getattr(self, "buffer", np.empty_like(self.array))
        self.buffer[: len(rows)] = self.array[rows]
        time.sleep(1e-4)
        return self.buffer[: len(rows)]


@pytest.fixture(scope="module")
def hdf5(tmp_path_factory):
    path = tmp_path_factory.mktemp("lazy") / "data.h5"
    with h5py.File(path, "w") as file:
        for name, array in ARRAYS.items():
            file[f"plain/{name}"] = array
            chunks = (3, *array.shape[1:])
            file.create_dataset(f"chunked/{name}", data=array, chunks=chunks, compression="gzip")
        file.create_dataset("chunks of one", data=ARRAYS["image"], chunks=(1, 2, 3))
        file["null"] = h5py.Empty("f")
        file["names"] = [f"é{n}" for n in range(ROWS)]
        file["big-endian"] = ARRAYS["image"].astype(">i4")
        sequences = file.create_dataset("sequences", ROWS, h5py.vlen_dtype(np.int32))
        for row, tokens in enumerate(np.split(ARRAYS["tokens"], OFFSETS[1:-1])):
            sequences[row] = tokens
    with h5py.File(path) as file:
        yield file


@pytest.fixture(
    scope="module", params=["plain", "chunked", "zarr", Strict, Stacking, Listing, Reusing]
)
def sources(request, hdf5, tmp_path_factory):
    if request.param == "zarr":
        folder = tmp_path_factory.mktemp("zarr")
        for name, array in ARRAYS.items():
            options = {"shape": array.shape, "dtype": array.dtype, "chunks": (16, *array.shape[1:])}
            zarr.open(str(folder / name), mode="w", **options)[:] = array
        return {name: zarr.open(str(folder / name), mode="r") for name in ARRAYS}
    if isinstance(request.param, str):
        return hdf5[request.param]
    return {name: request.param(array) for name, array in ARRAYS.items()}


def tree_of(sources, wrap=Lazy):
    image, weight, tokens = (wrap(sources[name]) for name in ARRAYS)
    return {"x": [image, weight], "ids": tt.Ragged(tokens, OFFSETS), "n": torch.arange(ROWS)}


IN_MEMORY = tree_of(ARRAYS, np.asarray)
MASKED = {"ids": tt.Pad(-1, dtype=torch.int64, truncate=4, keep="end", mask="seen")}
CASES = {
    "tree": (lambda x: x, {}),
    "padded": (lambda x: x, {"pad": {**MASKED, "x.0": tt.Pad(0, length=3)}}),
    "grouped": (lambda x: x, {"pad": 0, "group_by": "ids", "max_tokens": 20}),
    "weighted": (lambda x: x, {"weights": np.arange(ROWS)}),
    "subset": (lambda x: Subset(x, [7, 7, 39, 0, 3, 21]), {"pad": MASKED}),
    "windows": (lambda x: Windows(x, 5, stride=3), {}),
    "shards": (lambda x: Shards([x, IN_MEMORY, x]), {"pad": MASKED}),
    "shards of views": (lambda x: Shards([Subset(x, slice(9)), x]), {}),
    "packs": (lambda x: Packs(x, 8), {}),
    "cut packs of shards": (lambda x: Packs(Shards([x, x]), 16, fit="cut"), {}),
    "mix": (lambda x: Mix([x, Subset(x, [1])], [3, 1]), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_batches_of_the_arrays(sources, case):
    view, options = CASES[case]
    loader = functools.partial(tt.BatchLoader, batch_size=7, shuffle=True, seed=0, **options)
    expected = list(loader(view(IN_MEMORY)))
    for threads in (0, 3):
        assert_identical(list(loader(view(tree_of(sources)), threads=threads)), expected)


@pytest.mark.parametrize(
    "idx", [3, -1, [], [5, -2, 5], slice(3, 30, 4), slice(None), np.arange(ROWS) % 3 == 0]
)
def test_any_whole_rows(sources, idx):
    lazy = tree_of(sources)
    assert tt.num_rows(lazy) == ROWS
    assert_identical([tt.index(lazy, idx), TreeDataset(lazy)[idx]], [tt.index(IN_MEMORY, idx)] * 2)


@given(st.lists(st.integers(0, ROWS - 1)), st.integers(0, ROWS), st.integers(0, ROWS))
def test_hdf5_is_read_by_runs_or_by_chunks(hdf5, rows, start, stop):
    rows = [*rows, *range(start, stop)]
    for name in (
        "plain/image",
        "chunked/image",
        "chunked/weight",
        "chunks of one",
        "big-endian",
        "names",
    ):
        found, expected = tt.index(Lazy(hdf5[name]), rows), hdf5[name][:][rows]
        assert found.dtype == expected.dtype and found.tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["plain/image", "chunked/image"])
def test_hdf5_is_asked_for_slices_where_those_are_faster(hdf5, name, monkeypatch):
    keys, read = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda x, k: keys.append(k) or read(x, k))
    tt.index(Lazy(hdf5[name]), [*range(20, 30), *range(5)])
    assert keys == [slice(20, 30), slice(0, 5)]
    tt.index(Lazy(hdf5[name]), [0, 2, 9])
    by_chunk = [[0, 2], slice(9, 10)] if "chunked" in name else [[0, 2, 9]]
    assert [key if isinstance(key, slice) else key.tolist() for key in keys[2:]] == by_chunk


@pytest.mark.parametrize("view", [lambda x: x, lambda x: Shards([x]), lambda x: Windows(x, 2)])
def test_it_is_asked_for_the_rows_of_each_batch_and_no_more(view):
    source = Strict(ARRAYS["image"])
    data = view({"x": Lazy(source), "n": np.arange(ROWS)})
    for batch in tt.BatchLoader(data, 8, shuffle=True, pad=tt.Pad(0)):
        assert [rows for rows in source.asked if rows] == [np.unique(batch["n"]).tolist()]
        source.asked.clear()


def test_a_source_of_tensors_and_of_more_rows_than_fit():
    class Endless:
        shape = (10**15, 2)

        def __getitem__(self, rows):
            return torch.from_numpy(np.stack([rows, -rows], 1))

    batch = next(iter(tt.BatchLoader(Lazy(Endless()), 4, shuffle=True, device="meta")))
    assert batch.is_meta and batch.shape == (4, 2)
    tree_error(lambda: tt.index(Lazy(Endless()), slice(None)), "cannot be served")


def test_a_ragged_over_one(sources):
    lazy, expected = tree_of(sources)["ids"], IN_MEMORY["ids"]
    for use in (list, len, tt.Ragged.lengths, tt.Ragged.padded, lambda r: r[[3, 1], 1::2]):
        assert_identical(use(lazy), use(expected))
    with pytest.raises(ValueError, match="leave out some"):
        tt.Ragged(lazy.values, OFFSETS[:-1])


def test_text_and_sequences_of_hdf5(hdf5):
    data = {"name": Lazy(hdf5["names"].asstr()), "ids": Lazy(hdf5["sequences"])}
    pad = {(): 0, **MASKED}
    for view in (lambda x: x, lambda x: Shards([x, x]), lambda x: Subset(x, [1, 0, 0])):
        found = tt.iter_batches(view(data), 2, pad=pad)
        in_memory = {"name": hdf5["names"].asstr()[:], "ids": hdf5["sequences"][:]}
        for batch, expected in zip(
            found, tt.iter_batches(view(in_memory), 2, pad=pad), strict=True
        ):
            assert batch.pop("name").tolist() == expected.pop("name").tolist()
            assert_identical(batch, expected)
    tree_error(lambda: tt.BatchLoader(data, 2, group_by="ids"), "not known", path=("ids",))


@pytest.mark.parametrize("thread_safe", [False, True])
def test_threads_take_turns_unless_it_is_thread_safe(thread_safe):
    both_inside, met = threading.Barrier(2, timeout=30 if thread_safe else 0.1), []

    class Meeting(Strict):
        def __getitem__(self, rows):
            with contextlib.suppress(threading.BrokenBarrierError):
                met.append(both_inside.wait())
            return rows

    data = Lazy(Meeting(range(2)), thread_safe=thread_safe)
    assert [batch.tolist() for batch in tt.iter_batches(data, 1, threads=2)] == [[0], [1]]
    assert len(met) == 2 * thread_safe


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_hdf5_in_a_worker(hdf5, context):
    dataset = TreeDataset(Subset(tree_of(hdf5["chunked"]), slice(9)))
    options = {"batch_size": 4, "collate_fn": tt.collate}
    loader = DataLoader(dataset, num_workers=1, multiprocessing_context=context, **options)
    expected = DataLoader(TreeDataset(tt.index(IN_MEMORY, slice(9))), **options)
    tt.tree.assert_close(batches_of(loader), list(expected))


def test_a_pickle_has_the_source_and_not_its_rows():
    loader = tt.BatchLoader(Shards([Lazy(Strict(ARRAYS["weight"]))] * 2), 7, shuffle=True)
    assert_equal(list(pickle.loads(pickle.dumps(loader))), list(loader))


WHOLE = {
    "cat": lambda x: tt.cat([x, x]),
    "stack": lambda x: tt.stack([x, x]),
    "split": lambda x: tt.split(x, 2),
    "assign_": lambda x: tt.assign_(x, 0, 0),
    "collate": lambda x: tt.collate([x, x]),
    "uncollate": tt.uncollate,
    "to_table": tt.to_table,
    "from_numpy": tt.from_numpy,
    "to": lambda x: tt.to(x, "meta"),
    "to a copy": lambda x: tt.to(x, copy=True),
    "to_": lambda x: tt.to_(x, torch.half),
    "detach": tt.detach,
    "pin_memory": tt.pin_memory,
    "allocate": lambda x: tt.allocate(x, 2),
    "rebatch": lambda x: list(tt.rebatch([x, x], 7, shuffle_buffer=8, generator=seeded())),
    "another dim": lambda x: tt.num_rows(x, 1),
    "columns": lambda x: tt.index(x, (slice(None), 0, 0)),
}


@pytest.mark.parametrize("use", WHOLE)
def test_what_needs_all_of_it_is_refused(use):
    source = Strict(ARRAYS["image"])
    tree_error(lambda: WHOLE[use]({"x": Lazy(source)}), "Lazy", path=("x",))
    assert not any(source.asked)


@pytest.mark.parametrize("use", ["cat", "split", "assign_", "uncollate", "to_table", "rebatch"])
def test_so_it_is_of_a_ragged_over_one(use):
    ragged = tt.Ragged(Lazy(Strict(ARRAYS["tokens"])), OFFSETS)
    tree_error(lambda: WHOLE[use]({"x": ragged}), "Lazy", path=("x",))


@pytest.mark.parametrize("use", ["to", "to a copy", "to_", "detach", "pin_memory"])
def test_a_conversion_finds_it_anywhere_and_leaves_its_source_alone(use):
    class Holder:
        def __init__(self, data):
            self.data = data

    source = Strict(values := torch.ones(3))
    tree_error(lambda: WHOLE[use](Holder([Lazy(source)])), "a Lazy at .data[0]")
    tree_error(lambda: WHOLE[use](tt.Ragged(Lazy(source), [0, 3])), "a Lazy at .values")
    assert source.array is values


@pytest.mark.parametrize("copy", [False, True])
def test_an_object_with_its_own_to_decides_what_becomes_of_one(copy):
    class Holder:
        def __init__(self, data):
            self.data, self.forgotten = data, torch.ones(1)

        def to(self, *args, **kwargs):
            return self

    values = torch.tensor([1.0001, 2.0])
    moved = tt.to(Holder(Lazy(Strict(values))), torch.half, copy=copy)
    assert moved.forgotten.dtype == torch.half
    assert_identical(tt.index(moved.data, [0, 1]), values)


@pytest.mark.parametrize(
    ("read", "fragment"),
    [
        (lambda rows: rows[1:], "for 2 positions"),
        (lambda rows: rows.tolist(), "one array"),
        (lambda rows: rows[5], "the source raised IndexError"),
        (lambda rows: next(iter(())), "the source raised StopIteration"),
    ],
)
def test_a_source_that_fails(read, fragment):
    source = type("Source", (), {"__len__": lambda _: 4, "__getitem__": staticmethod(read)})()
    error = tree_error(lambda: list(tt.iter_batches([Lazy(source)], 2)), fragment, path=(0,))
    assert not isinstance(error, IndexError)


def test_values_of_a_ragged_that_have_shrunk(tmp_path):
    with h5py.File(tmp_path / "tokens.h5", "w") as file:
        tokens = file.create_dataset("tokens", data=np.arange(20), maxshape=(None,))
        data = {"ids": tt.Ragged(Lazy(tokens), [0, 10, 20])}
        tokens.resize((15,))
        tree_error(lambda: tt.index(data, [1]), path=("ids",))


def test_what_is_said_of_one():
    lazy = Lazy(ARRAYS["weight"])
    assert "['x']  Lazy of 40" in tt.describe({"x": lazy})
    tree_error(lambda: tt.from_numpy(lazy), "convert its batches with transform=")
    tree_error(lambda: Shards([lazy, torch.ones(2)]), "Tensor of shape (0,) against ndarray")


def test_what_is_no_source(hdf5):
    for given_source in (hdf5, [1, 2], "data.h5", 3, np.float32(1), iter(()), hdf5["null"]):
        with pytest.raises(TypeError, match="Lazy: expected one array"):
            Lazy(given_source)
    with pytest.raises(TypeError, match="array of numbers"):
        tt.Ragged(Lazy(hdf5["names"]), [0, ROWS])
    tree_error(lambda: tt.iter_batches({"x": hdf5["names"]}, 2), "tt.data.Lazy", path=("x",))
    tree_error(lambda: tt.num_rows([Lazy(hdf5["names"]), torch.ones(3)]), "unequal row counts")
