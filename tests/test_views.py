"""What holds for every view: nested in any way, it gives the batches of the copied rows."""

import copy
import itertools
import json
import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from corpus import KINDS
from helpers import FIXTURES, assert_equal, batches_of, needs_kernels, seeded, tree_error
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from leaves import in_python
from stored import views_under_way
from torch.utils.data import DataLoader
from twins import always_ran

import treetorch as tt
from treetorch.data import Mix, Packs, Shards, Subset, TreeDataset, Windows

R = tt.Ragged.from_rows
thorough = settings(max_examples=120)


def documents(numbers):
    lengths = [n * 7 % 6 for n in numbers]
    values = torch.tensor(
        [10 * n + k for n, m in zip(numbers, lengths, strict=True) for k in range(m)]
    )
    ids = tt.Ragged(values.long(), np.cumsum([0, *lengths]))
    names = tt.Column(f"r{n}" for n in numbers)
    return {"n": torch.tensor(numbers).long(), "ids": ids, "name": names, "unit": "m"}


class Twins(NamedTuple):
    view: object
    copied: object


def subset_of(draw, data):
    count = tt.num_rows(data.copied)
    masks = st.lists(st.booleans(), min_size=count, max_size=count)
    rows = draw(
        st.slices(count + 1)
        | masks.map(lambda mask: np.array(mask, bool))
        | st.lists(st.integers(-count, count - 1), max_size=12)
        if count
        else st.just([])
    )
    positions = list(range(count)[rows]) if isinstance(rows, slice) else rows
    return Twins(Subset(data.view, rows), tt.index(data.copied, positions))


def shards_of(parts):
    return Twins(Shards([x.view for x in parts]), tt.cat([x.copied for x in parts]))


def windows_of(data, length, stride):
    """The copy has a `Column` for a `Ragged`, whose stack is then a `Column` for each window."""
    listed = tt.tree.map(
        lambda x: tt.Column(x) if isinstance(x, tt.Ragged) else x,
        data.copied,
        is_leaf=lambda x: isinstance(x, tt.Ragged | tt.Column),
    )
    starts = range(0, tt.num_rows(listed) - length + 1, stride)
    assume(starts)
    windows = [tt.index(listed, slice(start, start + length)) for start in starts]
    return Twins(Windows(data.view, length, stride=stride), tt.stack(windows))


def packs_of(data, length, fit):
    """`test_packs.py` holds the packs of a tree to plain Python."""
    options = {"length": length, "fit": fit, "long": "split", "pad": -1}
    return Twins(Packs(data.view, **options), tt.index(Packs(data.copied, **options), slice(None)))


@st.composite
def nested(draw, steps, depth=2):
    """Each of `steps` changes the form of the rows. Subsets and shards come anywhere between."""
    how = draw(st.sampled_from(["step", "subset", "shards"] if depth else ["step"]))
    if how == "subset":
        return subset_of(draw, draw(nested(steps, depth - 1)))
    if how == "shards":
        return shards_of(draw(st.lists(nested(steps, depth - 1), min_size=1, max_size=3)))
    if steps:
        step, *arguments = steps[-1]
        return step(draw(nested(steps[:-1], min(depth, 1))), *arguments)
    first = draw(st.integers(0, 50))
    tree = documents(list(range(first, first + draw(st.integers(4, 12)))))
    return Twins(tree, tree)


windowing = st.tuples(st.just(windows_of), st.integers(1, 3), st.integers(1, 3))
packing = st.tuples(st.just(packs_of), st.integers(1, 7), st.sampled_from(["best", "cut"]))
any_steps = st.tuples(st.lists(packing, max_size=1), st.lists(windowing, max_size=2))
any_view = any_steps.flatmap(lambda steps: nested(steps[0] + steps[1]))
pads = st.builds(
    lambda side, size, keep, mask: tt.Pad(-1, side=side, mask=mask, **size, **keep),
    st.sampled_from(["left", "right"]),
    st.sampled_from([{}, {"multiple_of": 4}, {"length": 7}]),
    st.sampled_from([{}, {"truncate": 3}, {"truncate": 2, "keep": "end", "dtype": torch.int16}]),
    st.sampled_from([None, "seen"]),
)


def plain(tree):
    leaves, structure = tt.tree.flatten(tree, is_leaf=lambda x: isinstance(x, list | tt.Ragged))
    return structure, [(type(x), getattr(x, "dtype", None), in_python(x)) for x in leaves]


def assert_same_batches(found, expected):
    assert list(map(plain, found)) == list(map(plain, expected))


@thorough
@given(any_view, st.integers(1, 5), st.data())
def test_nested_views_give_the_copied_rows(twins, batch_size, data):
    view, copied = twins
    count = tt.num_rows(copied)
    assert tt.num_rows(view) == count
    assume(count)
    idx = data.draw(st.lists(st.integers(-count, count - 1)) | st.integers(0, count - 1))
    for same in (view, pickle.loads(pickle.dumps(view))):
        assert_same_batches(
            [tt.index(same, idx), TreeDataset(same)[idx]], [tt.index(copied, idx)] * 2
        )
        assert_same_batches(tt.iter_batches(same, batch_size), tt.iter_batches(copied, batch_size))


def run_and_resume(data, options, world_sizes, steps):
    """The batches of each rank before and after a stop."""
    first, second = (
        [tt.BatchLoader(data, **options, rank=rank, world_size=size) for rank in range(size)]
        for size in world_sizes
    )
    passes = list(map(iter, first))
    batches = [batch for own in passes for batch in itertools.islice(own, steps)]
    for loader in second:
        loader.load_state_dict(json.loads(json.dumps(first[0].state_dict())))
    return batches + [batch for loader in second for _ in range(2) for batch in loader]


world_sizes = st.tuples(st.integers(1, 3), st.integers(1, 3))


@thorough
@given(any_view, st.integers(1, 4), st.booleans(), world_sizes, st.integers(0, 3))
def test_ranks_and_resumes(twins, batch_size, shuffle, sizes, steps):
    assume(tt.num_rows(twins.copied))
    options = {"batch_size": batch_size, "shuffle": shuffle, "uneven": "pad"}
    assert_same_batches(*(run_and_resume(data, options, sizes, steps) for data in twins))


@thorough
@given(nested([], 3), pads | st.just(-1), st.data(), world_sizes, st.integers(0, 3))
def test_padding_grouping_and_weights(twins, pad, data, sizes, steps):
    assume(count := tt.num_rows(twins.copied))
    orders = [{}, {"group_by": "ids"}, {"group_by": "ids", "max_tokens": 9}]
    order = data.draw(st.sampled_from([*orders, {"weights": np.arange(count) + 1}]))
    options = {"batch_size": 3, "shuffle": True, "uneven": "pad", "pad": {"ids": pad}, **order}
    assert_same_batches(*(run_and_resume(rows, options, sizes, steps) for rows in twins))


@given(packing.flatmap(lambda step: nested([step])), pads, st.booleans())
def test_the_pieces_of_packs_are_padded_and_grouped_too(twins, pad, is_grouped):
    assume(tt.num_rows(twins.copied))
    options = {"pad": {"n": pad}, "group_by": "n" if is_grouped else None}
    assert_same_batches(*(tt.BatchLoader(rows, 2, **options) for rows in twins))


def each_view(data):
    return [
        Subset(data, [5, 1, 1, 8]),
        Windows(data, 2, stride=3),
        Packs(data, 8),
        Shards([Subset(data, slice(3)), data]),
    ]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_every_container_stays_what_it_is(kind):
    a, b = torch.arange(12.0).view(6, 2), torch.arange(6)
    subset = Subset(kind.make(a, b), [4, 1])
    kind.check(tt.index(subset, slice(None)), a[[4, 1]], b[[4, 1]])
    shards = Shards([subset, kind.make(a, b)])
    kind.check(tt.index(shards, [2, 0]), a[[0, 4]], b[[0, 4]])
    rows = torch.tensor([[1, 2], [4, 5]])
    kind.check(tt.index(Windows(kind.make(a, b), 2), [1, 4]), a[rows], b[rows])


def test_a_view_reads_the_values_as_they_are():
    data = documents(list(range(1, 10)))
    views = each_view(data)
    data["n"] += 100
    data["ids"].values.neg_()
    for view, fresh in zip(views, each_view(data), strict=True):
        assert_same_batches(tt.iter_batches(view, 2), tt.iter_batches(fresh, 2))


def test_gradients_reach_the_data():
    values = torch.ones(4, requires_grad=True)
    tt.index(Windows(Subset(values, [0, 1, 3]), 2), [0, 1]).sum().backward()
    tt.index(Packs(tt.Ragged(values, [0, 1, 4]), 3), [0]).data.sum().backward()
    assert values.grad.tolist() == [1, 3, 1, 2]


def test_data_that_has_shrunk_is_noticed():
    names = list("abcd")
    views = [Subset(names, slice(4)), Shards([Subset(["x"], [0]), names]), Windows(names, 2)]
    views.append(Shards([views[0]]))
    del names[2:]
    for view in views:
        tree_error(lambda: list(tt.iter_batches(view, 9)), "has shrunk")  # noqa: B023


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers(context):
    data = documents(list(range(1, 10)))
    del data["unit"]  # `collate` would give a `Column` of it
    packs = Packs(data, 8)
    options = {"collate_fn": tt.collate, "num_workers": 1, "multiprocessing_context": context}
    view = Windows(Shards([Subset(packs, [1]), packs]), 2)
    [batch] = batches_of(DataLoader(TreeDataset(view), 9, **options))
    [expected] = tt.iter_batches(view, 9)
    assert_equal([batch.data["ids"], batch.segments], [expected.data["ids"], expected.segments])
    assert_same_batches(
        DataLoader(TreeDataset(packs), 2, collate_fn=tt.collate), tt.iter_batches(packs, 2)
    )


def test_a_state_is_refused_by_another_view():
    data = documents(list(range(12)))
    reversed_data = tt.index(data, range(11, -1, -1))
    pairs = [
        (Subset(data, [1, 2, 3]), Subset(data, [1, 2, 4])),
        (Subset(data, slice(12)), data),
        (Windows(data, 7, stride=3), Windows(data, 6, stride=6)),
        (Windows(data, 2, groups=[0] * 5 + [1] * 7), Windows(data, 2, groups=[0] * 6 + [1] * 6)),
        (Packs(data, 6), Packs(data, 6, fit="cut")),
        (Packs(data, 6), Packs(reversed_data, 6)),
        (Windows(Subset(data, slice(5)), 2), Windows(Subset(data, slice(1, 6)), 2)),
        (Shards([Subset(data, [0]), data]), Shards([data, Subset(data, [0])])),
        (Mix([Subset(data, [0, 1]), data], [1, 1]), Mix([Subset(data, [0, 2]), data], [1, 1])),
    ]
    for one, other in pairs:
        saved, loader = (tt.BatchLoader(view, 2, shuffle=True) for view in (one, other))
        assert len(saved) == len(loader)
        with pytest.raises(ValueError, match="^load_state_dict: the state has view="):
            loader.load_state_dict(saved.state_dict())
        tt.BatchLoader(copy.deepcopy(one), 3, shuffle=True).load_state_dict(saved.state_dict())


def test_shards_of_trees_share_their_state_with_one_tree():
    state = tt.BatchLoader(torch.arange(6), 2).state_dict()
    for shards in (Shards([torch.arange(3)] * 2), Shards([Shards([torch.arange(3)])] * 2)):
        loader = tt.BatchLoader(shards, 2)
        loader.load_state_dict(state)
        assert loader.state_dict() == state


@pytest.mark.parametrize("name", ["subset", "windows", "best fit", "split", "cut", "mix", "summed"])
def test_a_stored_state_still_resumes(name):
    stored = json.loads((FIXTURES / "loader_state_v5.json").read_text())[name]
    loader, numbers_of = views_under_way()[name]
    loader.load_state_dict(stored["state"])
    assert [list(map(numbers_of, loader)) for _ in range(2)] == stored["epochs_that_follow"]


def test_iter_batches_shuffles_by_its_generator():
    def order(**options):
        return tt.cat(
            tt.iter_batches(Subset(torch.arange(50), slice(None)), 8, shuffle=True, **options)
        ).tolist()

    generator = seeded()
    first = order(generator=generator)
    assert sorted(first) == list(range(50)) != first == order(generator=seeded())
    assert first != order(generator=generator) and order() != order()


def test_only_the_rows_of_a_subset_have_a_say_in_padding():
    data = {"ids": R([[1], [2] * 9, [3, 3]]), "tags": [[1], None, [3, 3]]}
    short = Subset(data, [0, 2])
    for view in (short, Shards([short]), Subset(Shards([data, Subset(data, [1])]), [0, 2])):
        [batch] = tt.BatchLoader(view, 2, pad=tt.Pad(0, length=2), group_by=["ids", "tags"])
        assert batch["ids"].tolist() == batch["tags"].tolist() == [[1, 0], [3, 3]]
    call = lambda: tt.BatchLoader(Subset(data["ids"], [2, 2, 1]), 2, pad=tt.Pad(0, length=2))  # noqa: E731
    tree_error(call, "row 2 is too long")


def test_a_subset_keeps_the_positions_that_it_was_given():
    rows = torch.tensor([3, 1])
    subset = Subset(torch.arange(5), rows)
    rows[0] = 0
    assert tt.index(subset, slice(None)).tolist() == [3, 1] and len(subset) == 2


def test_a_subset_by_a_column_of_a_table():
    frame = pd.DataFrame({"split": ["test", "train", "train"]}, index=[7, 0, 1])
    assert tt.index(Subset(torch.arange(3), frame["split"] == "train"), [0, 1]).tolist() == [1, 2]


def test_a_slice_of_a_huge_view_takes_no_memory():
    windows = Windows(torch.arange(3)[None].expand(10**12, 3), 2)
    subset = Subset(Subset(windows, slice(5, None, 2)), range(10**11, 0, -1))
    for shuffle in (False, True):
        loader = tt.BatchLoader(
            Shards([subset, windows]), 4, shuffle=shuffle, pad=tt.Pad(0, length=3)
        )
        assert next(iter(loader)).shape == (4, 3, 3)


def test_shards_of_views_match_keys_and_promote():
    one = Subset({"a": torch.tensor([1, 2]), "b": ["x", "y"]}, [1])
    other = {"b": tt.Column(["z"]), "a": torch.tensor([0.5])}
    batches = list(tt.iter_batches(Shards([one, other]), 1))
    assert [(batch["a"].dtype, type(batch["b"])) for batch in batches] == [
        (torch.float32, tt.Column)
    ] * 2
    assert (tt.cat(batches)["a"].tolist(), tt.cat(batches)["b"]) == ([2, 0.5], ["y", "z"])
    tree_error(
        lambda: tt.index(Shards([Subset(torch.tensor([2**24 + 1]), [0]), other["a"]]), 0), "not fit"
    )


@pytest.mark.parametrize("join", [Shards, lambda sources: Mix(sources, [1, 1])])
@pytest.mark.parametrize("view", [lambda tree: tree, lambda tree: Subset(tree, slice(None))])
def test_sources_of_different_structure(join, view):
    x = torch.zeros(2, 3)
    for other, cause, path in [
        ({"y": x, "unit": "m"}, "key 'y'", ()),
        ({"x": x[:, :2], "unit": "m"}, "shape", ("x",)),
        ({"x": x[:, 0], "unit": "m"}, "shape", ("x",)),
        ({"x": R([[1.0], [2.0]]), "unit": "m"}, "Ragged", ("x",)),
        ({"x": x, "unit": "s"}, "constant", ("unit",)),
    ]:
        sources = [view({"x": x, "unit": "m"}), view(other)]
        tree_error(lambda: join(sources), "input 1 differs", cause, path=path)  # noqa: B023


def test_bad_rows_of_a_subset():
    x = torch.arange(4)
    tree_error(lambda: Subset(x, [4]), "Subset: bad rows", "out of range for 4 rows")
    tree_error(lambda: Subset(x, [True, False]), "a mask of 2 entries for 4 rows")
    tree_error(lambda: Subset(x, range(10**15)), "out of range")
    tree_error(lambda: tt.iter_batches(Subset(x, []), 1), "the Subset has none")
    for rows in (2, True, [0.5], [[0]], "train", None):
        with pytest.raises(TypeError, match="^Subset: "):
            Subset(x, rows)


def test_what_views_do_not_serve():
    for view in each_view(documents(list(range(1, 10)))):
        name = type(view).__name__
        tree_error(lambda: tt.to(view, "cpu"), f"{name} is no tree")  # noqa: B023
        tree_error(lambda: tt.num_rows({"x": view}), "by itself", path=("x",))  # noqa: B023
        tree_error(lambda: tt.index(view, (0, 0)), "whole rows")  # noqa: B023
        assert isinstance(tree_error(lambda: tt.index(view, 99)), IndexError)  # noqa: B023
        with pytest.raises(TypeError, match="list of trees or views"):
            Shards(view)


@needs_kernels
def test_the_kernels_read_views():
    data = {"x": torch.rand(40, 3), "y": np.arange(40)}
    ids = R([[n] * (n % 5) for n in range(40)])
    windows = Windows(data, 5, groups=np.arange(40) // 9)
    subset = Subset(data, [7, 3, 39])
    chained = [Shards([subset, Shards([data, data]), Shards([subset])]), Mix([windows] * 2, [1, 2])]
    for view in (subset, windows, Subset(windows, slice(None, None, 2)), *chained):
        assert always_ran("gather", lambda: list(tt.BatchLoader(view, 2, shuffle=True, seed=0)))  # noqa: B023
    for view in (
        Subset(ids, [7, 3]),
        Packs(Shards([ids, ids]), 3, long="split"),
        Packs(ids, 9, fit="cut"),
    ):
        assert always_ran("segments", lambda: list(tt.iter_batches(view, 2, pad=0)))  # noqa: B023
        assert type(view) is Subset or always_ran("pieces", lambda: tt.index(view, [1, 0]))  # noqa: B023
    for view in (windows, Shards([windows, windows])):
        assert always_ran("runs", lambda: tt.index(view, [19, 0, 5]))  # noqa: B023
    assert_equal(tt.index(windows, 5)["x"], data["x"][9:14])
