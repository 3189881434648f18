"""`tt.tree`, against the real `jax.tree` wherever that has the function."""

import collections
import operator

import jax
import pytest
import torch
from corpus import Pair, Plain
from helpers import assert_equal, tree_error
from hypothesis import given
from hypothesis import strategies as st

import treetorch as tt

keys = st.text("abc", min_size=1, max_size=2)
trees = st.recursive(
    st.integers(0, 9) | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.builds(Pair, inner, inner)
        | st.dictionaries(keys, inner, max_size=3)
        | st.dictionaries(st.integers(0, 20), inner, max_size=3)
        | st.dictionaries(keys, inner, max_size=3).map(collections.OrderedDict)
        | st.dictionaries(keys, inner, max_size=3).map(lambda d: collections.defaultdict(int, d))
    ),
    max_leaves=10,
)
predicates = st.sampled_from([None, lambda x: x is None, lambda x: isinstance(x, tuple)])


def check_same(found, expected):
    assert found == expected
    assert jax.tree.structure(found) == jax.tree.structure(expected)


@given(trees, predicates)
def test_flatten_and_paths_match_jax(tree, is_leaf):
    pairs, treedef = tt.tree.flatten_with_path(tree, is_leaf)
    expected, _ = jax.tree.flatten_with_path(tree, is_leaf)
    assert [(str(path), leaf) for path, leaf in pairs] == [
        (jax.tree_util.keystr(path), leaf) for path, leaf in expected
    ]
    for _ in range(2):
        assert tt.tree.leaves(tree, is_leaf) == jax.tree.leaves(tree, is_leaf)
    check_same(tt.tree.unflatten(treedef, tt.tree.leaves(tree, is_leaf)), tree)


@given(trees, trees, predicates)
def test_map_matches_jax(tree, below, is_leaf):
    deeper = jax.tree.map(lambda _: below, tree)

    def both(a, b):
        return str(a), jax.tree.leaves(b)

    for _ in range(2):
        found = tt.tree.map(both, tree, deeper, is_leaf=is_leaf)
        assert jax.tree.structure(found) == jax.tree.structure(
            jax.tree.map(both, tree, deeper, is_leaf=is_leaf)
        )
        check_same(tt.tree.map(both, tree, deeper), jax.tree.map(both, tree, deeper))
    check_same(
        tt.tree.map_with_path(lambda path, x: f"{path}={x}", tree),
        jax.tree.map_with_path(lambda path, x: f"{jax.tree_util.keystr(path)}={x}", tree),
    )


@given(trees, trees)
def test_structures_are_equal_when_jax_says_so(first, second):
    is_equal = jax.tree.structure(first) == jax.tree.structure(second)
    assert (tt.tree.structure(first) == tt.tree.structure(second)) == is_equal


@given(trees, trees)
def test_reduce_all_broadcast_and_transpose_match_jax(outer, inner):
    assert tt.tree.reduce(operator.sub, outer, 5) == jax.tree.reduce(operator.sub, outer, 5)
    assert tt.tree.all(outer) == jax.tree.all(outer)
    full = jax.tree.map(lambda a: jax.tree.map(lambda b: a * 10 + b, inner), outer)
    check_same(tt.tree.broadcast(outer, full), jax.tree.broadcast(outer, full))
    if not jax.tree.leaves(outer):  # JAX cannot transpose these
        return
    check_same(
        tt.tree.transpose(tt.tree.structure(outer), tt.tree.structure(inner), full),
        jax.tree.transpose(jax.tree.structure(outer), jax.tree.structure(inner), full),
    )


@given(trees)
def test_combine_undoes_partition(tree):
    even, odd = tt.tree.partition(tree, lambda x: x % 2 == 0)
    check_same(even, jax.tree.map(lambda x: None if x % 2 else x, tree))
    check_same(tt.tree.combine(odd, even), tree)


@pytest.mark.parametrize(
    ("first", "second", "path"),
    [
        ({"a": {"b": 1}}, {"a": {"b": 1, "c": 2}}, ("a",)),
        ([Plain(1, [2])], [Plain(1, [2, 3])], (0, "b")),
        ({"a": None}, {"a": 1}, ("a",)),
        ({"a": (1,)}, {"a": 1}, ("a",)),
        ({"a": (1,)}, {"a": [1]}, ("a",)),
        ({"a": (1, 2)}, {"a": Pair(1, 2)}, ("a",)),
    ],
)
def test_map_reports_a_mismatch_with_its_path(first, second, path):
    for _ in range(2):
        tree_error(lambda: tt.tree.map(max, first, first, second), "input 2", path=path)


def test_is_leaf_can_claim_none():
    result = tt.tree.map(lambda a, b: b, {"a": None}, {"a": 1}, is_leaf=lambda x: x is None)
    assert result == {"a": 1}


def test_wrong_arguments():
    treedef = tt.tree.structure([1, 2])
    tree_error(lambda: tt.tree.unflatten(treedef, [1]), "1 for 2")
    tree_error(lambda: tt.tree.broadcast({"a": (1, 2)}, {"a": [1]}), path=("a",))
    tree_error(lambda: tt.tree.partition([1], ["yes"]), "filter_spec", path=(0,))
    with pytest.raises(TypeError, match="treedef comes first"):
        tt.tree.unflatten([1, 2], treedef)


@pytest.mark.parametrize(
    "path", [("x", "b", 1), "x.b.1", "['x'].b[1]", ("x", "b", -1), "x.b.-1", "['x'].b[-1]"]
)
def test_at_replaces_one_path_in_a_copy(path):
    tree = {"x": Plain(1, [2, None]), "y": 3}
    assert tt.tree.at(tree, path, {"new": 4}) == {"x": Plain(1, [2, {"new": 4}]), "y": 3}
    assert tree == {"x": Plain(1, [2, None]), "y": 3}


def test_at_refuses_unknown_and_ambiguous_paths():
    tree = {"a.b": 1, "a": {"b": 2}}
    tree_error(lambda: tt.tree.at(tree, "c", 0), "matches nothing", "a.b")
    tree_error(lambda: tt.tree.at(tree, "a.b", 0), "ambiguous")
    assert tt.tree.at(tree, ("a.b",), 0) == {"a.b": 0, "a": {"b": 2}}


def test_at_counts_from_the_end_of_a_sequence_only():
    assert tt.tree.at([1, 2], -2, 0) == [0, 2]
    assert tt.tree.at({-1: 1, 0: 2}, -1, 0) == {-1: 0, 0: 2}
    for tree, path in (([1, 2], -3), ({0: 1}, -1), ([1, 2], True)):
        tree_error(lambda: tt.tree.at(tree, path, 0), "matches nothing")  # noqa: B023


@pytest.mark.parametrize(
    "test",
    [torch.Tensor, torch.Tensor | str, (torch.Tensor, str), {"w": torch.Tensor, "n": str}],
    ids=str,
)
def test_a_class_in_partition_means_isinstance(test):
    w = torch.tensor(0.0)
    assert tt.tree.partition({"w": w, "n": 1}, test) == ({"w": w, "n": None}, {"w": None, "n": 1})


def test_a_class_takes_a_node_whole():
    tree = {"a": Pair(1, 2), "b": (Pair(3, 4), 5)}
    assert tt.tree.partition(tree, {"a": int, "b": Pair})[0] == {"a": (1, 2), "b": ((3, 4), None)}
    assert tt.tree.leaves(tree, is_leaf=Pair) == [(1, 2), (3, 4), 5]
    assert tt.tree.map(str, [(1,), [2]], is_leaf=tuple) == ["(1,)", ["2"]]
    assert tt.tree.partition((1, "a"), (str, str)) == ((None, "a"), (1, None))


class Flattened:
    """Its children are the leaves of its contents, and its metadata is their structure."""

    def __init__(self, contents):
        self.contents = contents

    def tree_flatten(self):
        return tt.tree.flatten(self.contents)

    @classmethod
    def tree_unflatten(cls, structure, children):
        return cls(tt.tree.unflatten(structure, children))


def test_transpose_of_a_node_that_flattens_its_contents():
    outer, inner = map(tt.tree.structure, (Flattened({"a": 0, "b": 0}), [0, 0]))
    tree = Flattened({"a": [3, 4], "b": [5, 6]})
    parts = tt.tree.transpose(outer, inner, tree)
    assert [part.contents for part in parts] == [{"a": 3, "b": 5}, {"a": 4, "b": 6}]
    assert tt.tree.transpose(inner, outer, parts).contents == tree.contents
    tree_error(lambda: tt.tree.transpose(outer, inner, Flattened({"a": [3], "b": [4, 5, 6]})))


def test_ravel_restores_dtypes_and_passes_gradients():
    weight = torch.ones(2, 2, requires_grad=True)
    vector, unravel = tt.tree.ravel(Plain(weight, [torch.tensor(3), "name"]))
    assert vector.tolist() == [1, 1, 1, 1, 3]
    doubled = unravel(vector * 2)
    assert_equal(doubled.b[0], torch.tensor(6))
    assert doubled.b[1] == "name"
    assert_equal(torch.autograd.grad(doubled.a.sum(), weight)[0], weight * 2)
    tree_error(lambda: tt.tree.ravel([weight, torch.tensor(2**24 + 1)]), "do not fit", path=(1,))
    with pytest.raises(ValueError, match=r"expected shape \(5,\)"):
        unravel(vector[1:])


def test_flat_dicts_refuse_what_does_not_fit():
    like = {"a": [torch.zeros(2)]}
    tree_error(lambda: tt.tree.to_flat_dict({"a.0": 1, **like}), "name clash")
    tree_error(lambda: tt.tree.from_flat_dict({}, like=like), "missing", path=("a", 0))
    tree_error(lambda: tt.tree.from_flat_dict({"a.0": torch.zeros(3)}, like=like), "(3,)", "(2,)")
    tree_error(lambda: tt.tree.from_flat_dict({"a.0": like["a"][0], "b": 1}, like=like), "'b'")


@pytest.mark.parametrize("other", [torch.ones(1), torch.zeros(1).double(), None, "0", [0.0]])
def test_assert_close_names_the_path(other):
    for pair in ((torch.zeros(1), other), (other, torch.zeros(1))):
        with pytest.raises(AssertionError, match=r"at \['x'\]\.b"):
            tt.tree.assert_close(*({"x": Plain("same", value)} for value in pair))


@pytest.mark.parametrize(
    "only", [torch.Tensor, (torch.Tensor, float), torch.Tensor | float, torch.is_tensor]
)
def test_only_leaves_other_leaves_as_they_are(only):
    old, new = ({"w": torch.tensor(w), "heads": 8, "name": str(w)} for w in (0.0, 2.0))
    mean = tt.tree.map(lambda a, b: (a + b) / 2, old, new, only=only)
    assert repr(mean) == "{'w': tensor(1.), 'heads': 8, 'name': '0.0'}"
    named = tt.tree.map_with_path(lambda path, a, b: path, old, new, only=only)
    assert named == {"w": ("w",), "heads": 8, "name": "0.0"}


def test_only_gives_an_instance_of_its_class_whole():
    rows = tt.Ragged.from_rows([[1, 2], [3]])
    assert tt.tree.map(len, [rows, "text"], only=tt.Ragged) == [2, "text"]


@pytest.mark.parametrize("only", ["Tensor", list[int], [torch.Tensor], (int, 3)], ids=str)
def test_a_bad_only_is_refused(only):
    with pytest.raises(TypeError, match="map: only"):
        tt.tree.map(abs, [1], only=only)
