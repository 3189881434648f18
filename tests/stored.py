"""What users pickle. In `fixtures`, `python ../stored.py FILE` writes a new version."""

import collections
import functools
import itertools
import pickle
import sys
from unittest import mock

import numpy as np
import optree
import pyarrow as pa
import torch
from corpus import KINDS, Pair, Registered
from helpers import FIXTURES
from tensordict import NonTensorStack, TensorDict
from torch.utils import _pytree

import treetorch as tt

A = torch.arange(12.0).view(6, 2)
B = torch.arange(6)
# Pickle cannot name the class of a mapping proxy.
PICKLABLE = [kind for kind in KINDS if kind.name != "proxy"]
MAPS = pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8()))
MODULES = (tt, tt.tree, tt.func, tt.data, tt.distributed, tt.utils, tt.compat)


def rows():
    return {"x": A, "n": B.numpy(), "name": list("abcdef"), "size": (1, 2), "none": None}


def named_rows():
    return TensorDict({"x": B[:2], "name": NonTensorStack("a", "b")}, [2])


def registered():
    return Registered(A, "text")


def after_two_steps(loader):
    list(itertools.islice(loader, 2))
    return loader


def loader_in_its_second_epoch():
    loader = tt.BatchLoader(rows(), 2, shuffle=True, seed=3)
    list(loader)
    return after_two_steps(loader)


def ragged():
    return tt.Ragged(B, [0, 1, 4, 4, 6])


def shards():
    return tt.data.Shards([{"ids": ragged(), "x": A[:4], "name": list("abcd")}] * 2)


def orders_under_way():
    options = {"group_by": "ids", "max_tokens": 4, "shuffle": True, "seed": 0}
    grouped = tt.BatchLoader(shards(), pad={"ids": -1}, **options)
    weighted = tt.data.BatchSampler(6, 2, weights=B, seed=0)
    in_turn = tt.data.BatchSampler(13, 2, rank=1, world_size=2)
    return list(map(after_two_steps, (grouped, weighted, in_turn)))


def loader_of_sounds():
    sounds = tt.Column(torch.full((2, n), n) for n in (1, 3, 2, 3, 1))
    loader = tt.BatchLoader(sounds, pad=0, group_by=(), max_tokens=6, shuffle=True, seed=0)
    return after_two_steps(loader)


def documents():
    """Token `k` of document `n` is `100 * n + k`."""
    lengths = [n * n % 11 + n % 2 for n in range(30)]
    rows = [[100 * n + k for k in range(length)] for n, length in enumerate(lengths)]
    return {"n": torch.arange(30), "ids": tt.Ragged.from_rows(rows)}


def views_under_way():
    """For each stored order of views: a loader, and what tells the rows in a batch of it."""
    data, views = documents(), tt.data
    numbers, tokens = (lambda x: x["n"].tolist()), (lambda x: x.data["ids"].tolist())
    pairs = {**data, "other": tt.index(data["ids"], range(29, -1, -1))}
    sources = [views.Subset(data, slice(3)), views.Subset(data, slice(3, None))]
    given = {
        "subset": (views.Subset(data, [29, 4, 4, *range(9)]), numbers, {}),
        "windows": (views.Windows(data, 3, stride=2, groups=data["n"] // 8), numbers, {}),
        "best fit": (views.Packs(data, 12), tokens, {}),
        "split": (views.Packs(data, 7, long="split"), tokens, {}),
        "cut": (views.Packs(data, 12, fit="cut"), tokens, {}),
        "mix": (views.Mix(sources, [0.4, 0.6], rows=19), numbers, {}),
        "summed": (pairs, numbers, {"group_by": ["ids", "other"], "max_tokens": 40, "pad": 0}),
    }
    return {
        name: (after_two_steps(tt.BatchLoader(view, 4, shuffle=True, seed=5, **options)), read)
        for name, (view, read, options) in given.items()
    }


def views():
    subset = tt.data.Subset(documents(), [7, 2, 9])
    packs = tt.data.Packs(subset, 8, pad={"ids": tt.Pad(-1, dtype=torch.int16)}, long="truncate")
    return [subset, packs, tt.data.Shards([tt.data.Windows(x, 2) for x in (subset, documents())])]


# Of the files in `fixtures/parquet_v1`. The one row group of `large` is decoded in two parts.
VIEWS_OF_FILES = {
    "rows": lambda: files("small"),
    "packs": lambda: tt.data.Packs(files("small"), 16),
    "windows": lambda: tt.data.Windows(tt.data.Subset(files("small"), slice(5, None, 2)), 2),
    "parts": lambda: files("large"),
}


def files(name):
    return tt.data.Parquet(FIXTURES / "parquet_v1" / name, ["n", "ids"], shuffle_buffer=25)


def loader_of_files(name, rank, world_size, state=None):
    options = {"shuffle": True, "seed": 5, "rank": rank, "world_size": world_size}
    loader = tt.BatchLoader(VIEWS_OF_FILES[name](), 2, **options)
    if state is not None:
        loader.load_state_dict(state)
    return loader


def rest_of_files(name, state):
    """For each of 2 ranks: the rows of the rest of the epoch, and those of the next."""
    loaders = [loader_of_files(name, rank, 2, state) for rank in range(2)]
    epochs = [[tt.cat(loader) for _ in range(2)] for loader in loaders]
    return [[tt.tree.leaves(getattr(x, "data", x)["n"])[0].tolist() for x in own] for own in epochs]


def tables():
    """The path of the files is relative, so it must run in `fixtures`."""
    table = pa.table({"n": [1, None], "t": pa.array([1, 0], pa.time64("ns")), "m": MAPS})
    with mock.patch("os.path.abspath", str):
        parquet = tt.data.Parquet("parquet_v1/small", ["n", "text"], shuffle_buffer=25)
    loader = after_two_steps(tt.BatchLoader(parquet, 4, shuffle=True, seed=1))
    return [tt.from_table(table), tt.from_table(table, missing=-1, copy=False), loader]


def noisy(batch, generator):
    return batch["x"] + torch.randint(99, (), generator=generator), batch["ids"]


def fed_loader():
    data = {
        "x": tt.data.Lazy(A[:4], thread_safe=True),
        "ids": tt.Ragged(tt.data.Lazy(B), [0, 1, 4, 4, 6]),
    }
    return after_two_steps(tt.BatchLoader(data, 1, seed=2, transform=noisy, threads=2))


def flat_tree():
    return {"layers": [Pair(A, "relu")], "ids": ragged(), "heads": 8}


def error_of(call):
    try:
        call()
    except tt.TreeError as error:
        return error


def everything():
    return {
        "column": tt.Column(["a", np.int8(1)]),
        "error": error_of(lambda: tt.cat([[Pair(A, x)] for x in (A, B)])),
        "index error": error_of(lambda: tt.index({"x": A}, 9)),
        "path": tt.tree.flatten_with_path({"k": Pair(1, None)})[0][0][0],
        "structures": {kind.name: tt.tree.structure(kind.make(A, B)) for kind in PICKLABLE},
        "leaf structure": tt.tree.structure(A),
        "column structure": tt.tree.structure(named_rows()),
        "set structure": tt.tree.structure([{1}, collections.deque([2], 3)]),
        "datasets": {kind.name: tt.data.TreeDataset(kind.make(A, B)) for kind in PICKLABLE},
        "dataset": tt.data.TreeDataset(rows()),
        "dataset of a TensorDict": tt.data.TreeDataset(named_rows()),
        "loader": loader_in_its_second_epoch(),
        "ragged": ragged(),
        "ragged structure": tt.tree.structure(ragged()),
        "shards": shards(),
        "orders": orders_under_way(),
        "collate_fn": functools.partial(tt.collate, pad=0),
        "bound method": [tt.Ragged.from_rows, ragged().padded],
        "pad": tt.Pad(-1, dim=(0,), side="left", multiple_of=2),
        "structure of an empty TensorDict": tt.tree.structure(TensorDict({}, [2], device="meta")),
        "left lengths": tt.collate([[5, 6], [7]], pad=0, pad_side="left", return_lengths=True),
        "pad without a side": tt.Pad(-1),
        "shards of text": tt.data.Shards([["a"], ["b", "c"]]),
        "loader of sounds": loader_of_sounds(),
        "views": views(),
        "loaders of views": [loader for loader, _ in views_under_way().values()],
        "mix": tt.data.Mix([B, B[:2]], [1, 3]),
        "packed": tt.index(views()[1], [0]),
        "pad that truncates": tt.Pad(-1, truncate=2, keep="end", dtype=torch.int8, mask="seen"),
        "fed loader": fed_loader(),
        "tables": tables(),
        "torch structure": _pytree.tree_structure(registered()),
        "optree structure": optree.tree_structure(registered(), namespace=tt.NAMESPACE),
        "public": {
            (module.__name__, name): getattr(module, name)
            for module in MODULES
            for name in module.__all__
            if callable(getattr(module, name))
        },
    }


if __name__ == "__main__":
    with open(sys.argv[1], "xb") as file:
        pickle.dump(everything(), file, protocol=4)
