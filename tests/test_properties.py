"""Properties of the row operations over random trees."""

import collections

import numpy as np
import torch
from corpus import KINDS, Pair
from helpers import assert_equal, seeded
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import default_collate

import treetorch as tt

# These take only tensors, or treat a list as something of their own.
NESTABLE = [k for k in KINDS if k.name not in ("TensorDict", "tensorclass", "ModelOutput")]
NESTABLE = [k for k in NESTABLE if k.name not in ("BatchEncoding", "frozen attrs")]

# A blueprint is a leaf's name, or (kind, blueprint, blueprint). Each leaf tells its row's id.
LEAVES = {
    "int": lambda ids: ids.clone(),
    "matrix": lambda ids: ids[:, None, None].expand(-1, 2, 3).float(),
    "numpy": lambda ids: ids.numpy().astype(np.int16),
    "text": lambda ids: tt.Column(map(str, ids.tolist())),
    "none": lambda ids: None,
    "constant": lambda ids: "same",
}


def blueprints(leaves=LEAVES):
    return st.recursive(
        st.sampled_from(list(leaves)),
        lambda inner: st.tuples(st.sampled_from(NESTABLE), inner, inner),
        max_leaves=6,
    )


def build(blueprint, make_leaf):
    if isinstance(blueprint, str):
        return make_leaf(blueprint)
    kind, first, second = blueprint
    return kind.make(build(first, make_leaf), build(second, make_leaf))


def read(blueprint, tree):
    """The `(name, leaf)` pairs, found without the engine."""
    if isinstance(blueprint, str):
        return [(blueprint, tree)]
    kind, first, second = blueprint
    assert type(tree) is type(kind.make(0, 0))
    a, b = kind.read(tree)
    return read(first, a) + read(second, b)


def with_rows(blueprint, ids):
    return {"id": ids, "rest": build(blueprint, lambda name: LEAVES[name](ids))}


def check_rows(blueprint, tree, ids):
    assert_equal(tree["id"], ids)
    for name, leaf in read(blueprint, tree["rest"]):
        expected = LEAVES[name](ids)
        assert type(leaf) is type(expected)
        if name in ("text", "none", "constant"):
            assert leaf == expected
        else:
            assert_equal(leaf, expected)


@given(blueprints())
def test_flatten_round_trips(blueprint):
    ids = torch.arange(3)
    leaves, treedef = tt.tree.flatten(with_rows(blueprint, ids))
    rebuilt = tt.tree.unflatten(treedef, leaves)
    check_rows(blueprint, rebuilt, ids)
    assert tt.tree.structure(rebuilt) == treedef
    check_rows(blueprint, tt.tree.map(lambda x: x, rebuilt), ids)
    check_rows(blueprint, tt.to(rebuilt, "cpu"), ids)


@given(blueprints(), st.integers(1, 20), st.integers(1, 8), st.booleans())
def test_cat_undoes_iter_batches(blueprint, rows, batch_size, copy):
    ids = torch.arange(rows)
    batches = tt.iter_batches(with_rows(blueprint, ids), batch_size, copy=copy)
    check_rows(blueprint, tt.cat(batches), ids)


@given(blueprints(), st.integers(1, 20), st.integers(1, 8), st.integers(0, 99))
def test_a_shuffled_epoch_is_a_permutation_with_aligned_rows(blueprint, rows, batch_size, seed):
    data = with_rows(blueprint, torch.arange(rows))
    batches = tt.iter_batches(data, batch_size, shuffle=True, generator=seeded(seed))
    order = torch.randperm(rows, generator=seeded(seed))
    for batch, ids in zip(batches, order.split(batch_size), strict=True):
        check_rows(blueprint, batch, ids)


@given(blueprints(), st.permutations(range(5)))
def test_assign_undoes_index(blueprint, order):
    ids = torch.arange(5)
    taken = tt.index(with_rows(blueprint, ids), order)
    check_rows(blueprint, taken, ids[order])
    check_rows(blueprint, tt.assign_(with_rows(blueprint, ids * 0), order, taken), ids)


@given(blueprints(["weight"]), st.integers(1, 4))
def test_gradients_flow(blueprint, batch_size):
    data = build(blueprint, lambda _: torch.ones(5, requires_grad=True))
    epoch = tt.cat(tt.iter_batches(tt.to(data, torch.float64), batch_size, shuffle=True))
    result = tt.stack([tt.collate(tt.uncollate(epoch))] * 2)
    sum(leaf.sum() for _, leaf in read(blueprint, result)).backward()
    for _, leaf in read(blueprint, data):
        assert_equal(leaf.grad, torch.full((5,), 2.0))


SAMPLE_LEAVES = {
    "tensor": lambda n: torch.full((2,), n, dtype=torch.int16),
    "array": lambda n: np.full((2, 1), n, np.float32),
    "numpy scalar": np.uint8,
    "int": int,
    "float": lambda n: n / 3,
    "bool": lambda n: n % 2 == 0,
    "text": str,
}
STANDARD = {
    "list": list,
    "dict": lambda items: dict(zip("ba", items, strict=True)),
    "ordered": lambda items: collections.OrderedDict(zip("ba", items, strict=True)),
    "named": Pair._make,
}


def standard_sample(shape, number):
    if isinstance(shape, str):
        return SAMPLE_LEAVES[shape](number)
    return STANDARD[shape[0]]([standard_sample(part, number) for part in shape[1:]])


def check_same(found, expected):
    if isinstance(expected, torch.Tensor):
        assert_equal(found, expected)
    elif isinstance(found, tt.Column):
        assert found == list(expected)
    else:
        assert type(found) is type(expected) and len(found) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            check_same(found[key], expected[key])


@given(
    st.recursive(
        st.sampled_from(list(SAMPLE_LEAVES)),
        lambda inner: st.tuples(st.sampled_from(list(STANDARD)), inner, inner),
        max_leaves=8,
    ),
    st.integers(1, 5),
)
def test_collate_agrees_with_default_collate(shape, count):
    samples = [standard_sample(shape, number) for number in range(count)]
    check_same(tt.collate(samples), default_collate(samples))


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(1, 3)), min_size=1, max_size=5),
    st.sampled_from(["left", "right"]),
    st.sampled_from([None, 4]),
)
def test_uncollate_gives_back_the_samples_without_padding(sizes, side, multiple):
    samples = [
        {
            "tensor": torch.rand(n, m),
            "tokens": list(range(1, n + 1)),
            "array": np.arange(m, dtype=np.int32),
            "number": n / 2,
            "text": "ab" * n,
            "nothing": None,
        }
        for n, m in sizes
    ]
    # Where all samples are as long, only a name or a `Pad` says what is to be rounded up.
    named = {"tensor": tt.Pad(0, dim=(0, 1), side=side, multiple_of=multiple), "tokens": 0}
    is_plain = multiple is None or all(len(set(axis)) > 1 for axis in zip(*sizes, strict=True))
    pad = 0 if is_plain else {**named, "array": 0}
    batch, lengths = tt.collate(
        samples, pad=pad, pad_side=side, pad_to_multiple_of=multiple, return_lengths=True
    )
    assert batch["tokens"].shape[1] % (multiple or 1) == 0
    for found, sample in zip(
        tt.uncollate(batch, lengths=lengths, pad_side=side), samples, strict=True
    ):
        assert_equal(found["tensor"], sample["tensor"])
        assert_equal(found["array"].numpy(), sample["array"])
        assert (found["tokens"].tolist(), found["number"]) == (sample["tokens"], sample["number"])
        assert (found["text"], found["nothing"]) == (sample["text"], None)
