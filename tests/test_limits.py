"""Large inputs take linear work, and endless ones are refused in little memory."""

import json
import sys
import tracemalloc
import types

import endless
import pytest
import torch
from corpus import Bare, Plain
from endless import doubled
from helpers import run_python, tree_error

import treetorch as tt

X = torch.zeros(2)
LITTLE_MEMORY = 32 * 2**20


def refused(call, *fragments):
    tracemalloc.start()
    try:
        tree_error(call, *fragments)
        assert tracemalloc.get_traced_memory()[1] < LITTLE_MEMORY
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def outcomes():
    return json.loads(run_python(endless.__file__))


@pytest.mark.slow
@pytest.mark.xdist_group("endless")
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak of resident memory")
@pytest.mark.parametrize(
    ("name", "fragments"),
    [pytest.param(name, words, id=name) for name, _, words in endless.cases()],
)
def test_a_tree_without_end(outcomes, name, fragments):
    message, peak = outcomes[name]
    assert all(fragment in message for fragment in fragments), message
    assert peak < LITTLE_MEMORY


@pytest.mark.parametrize("verb", [tt.to, tt.to_])
def test_to_keeps_what_doubles_shared(verb):
    moved = verb(doubled(X, 40), torch.float64)
    for _ in range(40):
        assert moved[0] is moved[1]
        moved = moved[0]
    assert moved.dtype == torch.float64


def test_endless_static_values_compare():
    def holder(value):
        obj = Plain(X, X)
        obj._cycle, obj._doubled = [value], doubled(value, 40)
        obj._cycle.append(obj._cycle)
        return obj

    assert len(tt.cat([holder(1), holder(1)]).a) == 4
    tree_error(lambda: tt.cat([holder(1), holder(2)]), "static '_cycle'")


def test_a_flatten_function_that_makes_nodes_without_end():
    class Endless:
        pass

    tt.register(Endless, lambda _: ([Endless(), Endless()], None), lambda *_: Endless())
    for tree in (Endless(), [Endless()], Bare(Endless(), 1)):
        refused(lambda tree=tree: tt.index(tree, 0), "200 levels")


def test_a_large_tree_with_repeats_comes_whole():
    row = list(range(1000))
    tree = [{"row": row, "n": n} for n in range(600)]
    assert tt.tree.leaves(tree) == [leaf for n in range(600) for leaf in (n, *row)]
    assert tt.tree.map(lambda a, _: a, tree, tree) == tree
    assert tt.collate([tuple(map(tuple, [row] * 150))] * 2)[149][999].tolist() == [999, 999]


def test_what_a_large_tree_repeats_stays_shared_in_to():
    shared = [X] * 100
    _, first, second = tt.to([[0] * 300_000, shared, shared], torch.float64)
    assert first is second
    assert [x.dtype for x in first] == [torch.float64] * 100


def test_a_chain_of_plain_objects_may_have_any_length():
    chain = [Bare(X, None)]
    for _ in range(2000):
        chain.append(Bare(X, chain[-1]))
    tt.to(chain[-1], torch.float64)
    assert {link.a.dtype for link in chain} == {torch.float64}
    images = torch.zeros(1, 1, 1, 1)
    for link in chain[1:]:
        link.a = images
    error = tree_error(lambda: tt.to(chain[-1], torch.half, memory_format=torch.channels_last))
    assert error.path == ("b",) * 2000 + ("a",)
    assert all(link.a is images for link in chain[1:])


def count_calls(work):
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return calls


def refer_to_their_list(size, value):
    objs = []
    objs += [Bare(objs, value) for _ in range(size)]
    return lambda: tt.to(objs, torch.float64)


def share_a_large_object(size, place):
    table = Bare([[n] for n in range(size)], None)
    samples = [Plain(X, table if place == "field" else None) for _ in range(size)]
    for sample in samples:
        sample._table = table if place == "attribute" else 0
    return lambda: tt.collate(samples)


def many_attributes(size):
    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):  # so that each comparison is a call
            return str.__eq__(self, other)

    tree = types.SimpleNamespace()
    vars(tree).update({Name(f"a{n}"): X for n in range(size)})
    return lambda: tt.cat([tt.to(tree, "cpu"), tree])


GROWING = {
    "objects with tensors refer to their list": lambda n: refer_to_their_list(n, X),
    "objects without tensors refer to their list": lambda n: refer_to_their_list(n, 1),
    "samples share an object in a field": lambda n: share_a_large_object(n, "field"),
    "samples share an object in an attribute": lambda n: share_a_large_object(n, "attribute"),
    "a namespace has many attributes": many_attributes,
}


@pytest.mark.parametrize("name", GROWING)
def test_the_work_is_linear(name):
    small, large = (count_calls(GROWING[name](size)) for size in (100, 800))
    assert large < 9 * small


def test_objects_that_refer_to_their_list_are_moved_with_it():
    objs = []
    objs += [Bare(objs, X) for _ in range(1000)]
    moved = tt.to(objs, torch.float64)
    assert moved is not objs
    assert all(obj.a is moved and obj.b.dtype == torch.float64 for obj in objs)


VAST = 10**12
ROWS = tt.Ragged.from_rows([[1]] * 100_000)
TOO_LARGE = {
    "a column": lambda: tt.allocate({"s": ""}, (VAST, 1000)),
    "empty lists": lambda: tt.allocate({"s": ""}, (VAST, 0)),
    "a tensor": lambda: tt.allocate(X, VAST * 10),
    "a Pad": lambda: tt.Pad(0, length=VAST * 10),
    "a multiple": lambda: tt.collate([[1]], pad=0, pad_to_multiple_of=VAST),
    "many padded lists": lambda: tt.collate([[1]] * 10_000, pad=tt.Pad(0, length=10**9)),
    "many padded tensors": lambda: tt.stack([X] * 10_000, pad=tt.Pad(0, length=10**9)),
    "many padded rows": lambda: ROWS.padded(tt.Pad(0, length=10**8)),
    "a later range": lambda: tt.index(X[None], (0, range(10**18))),
    "a shuffle": lambda: tt.iter_batches(torch.zeros(1).expand(VAST), 1, shuffle=True),
    "pieces": lambda: tt.split(torch.zeros(1).expand(VAST), 1),
    "samples": lambda: tt.uncollate(torch.zeros(1).expand(VAST)),
    "a mask": lambda: tt.utils.lengths_to_mask([VAST]),
    "numbers": lambda: tt.utils.to_tensor(range(10**30), torch.int64),
    "steps": lambda: tt.func.scan(lambda carry, _: (carry, None), 0, length=VAST),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_size_that_cannot_be_served_is_refused_at_once(name):
    refused(TOO_LARGE[name], "cannot be served", "bytes")


@pytest.mark.parametrize("span", [range(10**18), range(10**9), range(0, -(10**30), -1)], ids=str)
def test_a_range_beyond_the_rows_takes_no_memory(span):
    for call in (
        lambda: tt.index(X, span),
        lambda: tt.index(tt.data.Shards([X]), span),
        lambda: tt.assign_(X, span, 0),
        lambda: tt.data.TreeDataset(X).__getitems__(span),
        lambda: tt.iter_batches(X, 1, indices=span),
        lambda: ROWS[span],
    ):
        refused(call, "out of range")


def test_the_limit_on_size_is_that_of_the_host_alone():
    assert tt.allocate(X, VAST, device="meta").shape == (VAST, 2)
    assert tt.stack([X.to("meta")] * 10_000, pad=tt.Pad(0, length=10**9)).shape == (10_000, 10**9)
