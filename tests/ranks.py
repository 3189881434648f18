"""The checks that `test_distributed.py` runs in each of several real gloo processes."""

import dataclasses
import datetime
import enum
import sys
from unittest import mock

import numpy as np
import pytest
import ranks_epochs
import ranks_models
import torch
import torch.distributed as dist
from helpers import assert_equal, tree_error

import treetorch as tt
from treetorch.distributed import all_gather, all_reduce


@dataclasses.dataclass
class Output:
    ids: torch.Tensor
    rest: dict
    names: list
    split: str = "test"


def output_of(ids, is_reversed=False):
    rest = {
        "half": ids[:, None].expand(-1, 3).bfloat16(),
        "flag": ids % 2 == 0,
        "array": ids.numpy().astype(np.uint8),
        "ragged": tt.Column(torch.ones(n) for n in ids.tolist()),
        "none": None,
    }
    entries = reversed(rest.items()) if is_reversed else rest.items()
    return Output(ids, dict(entries), [str(n) for n in ids.tolist()])


def gathers_uneven_rows(rank, size):
    for counts in ([3, 0, 2], [0, 1, 4], [0, 0, 0]):
        ids = torch.arange(sum(counts[:size]))
        with mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as collective:
            found = all_gather(output_of(ids.split(counts[:size])[rank], is_reversed=rank == 1))
        tt.tree.assert_close(found, output_of(ids), rtol=0, atol=0)
        assert collective.call_count == 1


def gathers_with_padding(rank, size):
    own = {"x": torch.ones(1, rank + 1)}
    assert_equal(all_gather(own, pad=0)["x"], torch.ones(size, size).tril())
    tree_error(lambda: all_gather(own), "pad=", path=("x",))


def gathers_ragged_rows(rank, size):
    def tree_of(rows):
        ids = tt.Ragged.from_rows([[n] * n for n in range(3)])[rows]
        return {"ids": ids, "array": tt.to_numpy(ids), "labels": [torch.ones(n) for n in rows]}

    rows = [[2, 1], [], [0, 2]]
    expected = tree_of([row for own in rows[:size] for row in own])
    with mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as collective:
        found = all_gather(tree_of(rows[rank]), ragged=["labels"])
    tt.tree.assert_close(found, {**expected, "labels": tt.Column(expected["labels"])})
    assert collective.call_count == 1
    own = tree_of(rows[rank])["ids"]
    assert_equal(all_gather(own, pad=tt.Pad(-1)), expected["ids"].padded(-1))
    assert_equal(all_gather(own.to_nested()).offsets(), expected["ids"].offsets)
    tree_error(lambda: all_reduce(tt.Ragged(torch.ones(2), [0, rank, 2])), "offsets")
    one = tree_of([2])["ids"]
    tree_error(lambda: all_gather([one if rank else one.padded()]), path=(0,))


def rounds_no_integer(rank, size):
    ids = torch.tensor([2**24 + 1])
    for blank in (torch.tensor([]), np.array([]), []):
        assert_equal(all_gather({"ids": ids if rank else blank})["ids"], ids.repeat(size - 1))
    mixed = {"id": ids if rank else torch.ones(1)}
    tree_error(lambda: all_reduce(mixed, "max"), "cannot hold", path=("id",))
    labels = {"labels": torch.ones(1, rank + 1)}
    tree_error(lambda: all_gather(labels, pad=0), "pass for a label", path=("labels",))


def reduces(rank, size):
    def values(n):
        return {"a": torch.tensor([n, -n]).half(), "b": n * 100, "c": np.full(1, n, np.uint8)}

    for op, function in {"sum": sum, "mean": np.mean, "min": min, "max": max}.items():
        own = {**values(rank + 200), "name": "same"}
        with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as collective:
            found = all_reduce(dict(reversed(own.items())) if rank else own, op)
        numbers = range(200, 200 + size)
        assert found["a"].tolist() == [function(numbers), function([-n for n in numbers])]
        assert (found["b"], found["c"][0]) == (function(numbers) * 100, function(numbers))
        assert (found["a"].dtype, found["name"]) == (torch.half, "same")
        assert own["a"][0] == rank + 200
        assert collective.call_count == 2


class Opaque:
    def __init__(self):
        self.x = torch.ones(1)


def every_rank_raises(rank, size):
    x = torch.ones(2)
    for odd in ({"a": x, "b": x}, None, [x], {"a": "text"}, {"a": Opaque()}, {"a": x[0]}):
        for collective in (all_gather, all_reduce):
            own = {"out": odd if rank == size - 1 else {"a": x}}
            error = tree_error(lambda: collective(own))  # noqa: B023
            assert error.path[0] == "out"
    tree_error(lambda: all_gather({"a": x, "k": rank}), "constant", path=("k",))
    tree_error(lambda: all_gather({"a": x, "k": ["a"] * (2 + rank)}), "column", path=("k",))
    tree_error(lambda: all_gather([x.long() if rank else x]), "dtype", path=(0,))
    tree_error(lambda: all_reduce(x, "max" if rank else "min"), "same op")
    tree_error(lambda: all_reduce(x, "median" if rank else "min"), "median")
    assert_equal(all_reduce(x), x * size)


def every_rank_raises_for_one_ranks_bad_option(rank, size):
    own = torch.ones(1, rank + 1)
    for bad in ("zero", {"missing": 0}):
        with pytest.raises(tt.TreeError, match="on rank 1"):
            all_gather(own, pad=bad if rank == 1 else 0)
    assert all_gather(own, pad=tt.Pad(0, side="left"))[0].tolist() == [0] * (size - 1) + [1]


class Phase(enum.IntEnum):
    TEST = 2


def reduces_exactly(rank, size):
    for op in ("min", "max"):
        for dtype in (torch.half, torch.float32, torch.float64):
            own = torch.tensor([torch.nan if rank == 1 else 1, rank], dtype=dtype)
            found = all_reduce(own, op)
            assert found[0].isnan() and found[1] == (size - 1 if op == "max" else 0)
    assert all_reduce({"phase": Phase.TEST})["phase"] is Phase.TEST
    tree_error(lambda: all_reduce({"n": 2**62}), "does not fit in int64", path=("n",))
    assert all_reduce([2**61 + 1, -(2**61)]) == [size * (2**61 + 1), size * -(2**61)]
    for dtype in (torch.uint16, torch.uint32, torch.uint64):
        largest = torch.iinfo(dtype).max
        own = torch.tensor(largest if rank else 1, dtype=dtype)
        assert (all_reduce(own, "max").item(), all_reduce(own, "min").item()) == (largest, 1)


def sends_the_views_of_a_column_once(rank, size):
    x = torch.full((100, 1000), float(rank))
    with (
        mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as buffers,
        mock.patch.object(dist, "all_gather_object", wraps=dist.all_gather_object) as pickles,
    ):
        found = all_gather({"y": x[:, 0], "rows": tt.Column(x.unbind())})
    sent = buffers.call_args.args[1].nbytes + sum(len(c.args[1][0]) for c in pickles.call_args_list)
    assert sent < 1.1 * x.nbytes
    assert_equal(torch.stack(found["rows"]), found["y"][:, None].expand(-1, 1000))
    assert all(row.untyped_storage().nbytes() == row.nbytes for row in found["rows"])


def uses_a_subgroup(rank, size):
    group = dist.new_group([0, size - 1])
    if rank in (0, size - 1):
        assert all_gather(torch.tensor([rank]), group=group).tolist() == [0, size - 1]
        assert all_reduce(rank, "mean", group=group) == (size - 1) / 2
        return
    for collective in (all_gather, all_reduce):
        with pytest.raises(ValueError, match="rank 1 is not in the group"):
            collective(torch.ones(1), group=group)


CHECKS = (
    gathers_uneven_rows,
    gathers_with_padding,
    gathers_ragged_rows,
    rounds_no_integer,
    reduces,
    every_rank_raises,
    every_rank_raises_for_one_ranks_bad_option,
    reduces_exactly,
    sends_the_views_of_a_column_once,
    uses_a_subgroup,
    *ranks_epochs.CHECKS,
    *ranks_models.CHECKS,
)

if __name__ == "__main__":
    rank, size, store = int(sys.argv[1]), int(sys.argv[2]), f"file://{sys.argv[3]}"
    timeout = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", store, timeout, world_size=size, rank=rank)
    for check in CHECKS:
        check(rank, size)
        print(check.__name__)
    dist.barrier()
    dist.destroy_process_group()
