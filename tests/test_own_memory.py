"""Each result owns its memory, and each batch is as of its own call."""

import contextlib
import io

import numpy as np
import pytest
import torch
from helpers import assert_equal, buffer_of, seeded, tree_error
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset

import treetorch as tt

EPOCHS = {
    "in order": lambda data, size: tt.iter_batches(data, size),
    "shuffled": lambda data, size: tt.iter_batches(data, size, shuffle=True, generator=seeded()),
    "to the CPU": lambda data, size: tt.iter_batches(data, size, device="cpu"),
    "loader": lambda data, size: iter(tt.BatchLoader(data, size, shuffle=True)),
}
copies = pytest.mark.parametrize("epoch", EPOCHS.values(), ids=EPOCHS)
WITH_VIEWS = {**EPOCHS, "views": lambda data, size: tt.iter_batches(data, size, copy=False)}
copies_and_views = pytest.mark.parametrize("epoch", WITH_VIEWS.values(), ids=WITH_VIEWS)


def in_worker(dataset, **options):
    return list(DataLoader(dataset, num_workers=1, multiprocessing_context="fork", **options))


class Doubled(IterableDataset):
    def __iter__(self):
        for batch in tt.iter_batches(torch.ones(200_000, 8), 256, shuffle=True):
            yield batch.mul_(2)


def test_a_worker_writes_into_the_batches_that_it_hands_over():
    loader = DataLoader(Doubled(), batch_size=None, num_workers=1, multiprocessing_context="fork")
    assert [bool(batch.eq(2).all()) for batch in loader] == [True] * 782


@copies
def test_a_batch_holds_no_more_than_its_rows(epoch):
    tensor, array = next(epoch([torch.ones(1000), np.ones(1000)], 2))
    assert tensor.untyped_storage().nbytes() == 8 and array.base is None
    torch.save(tensor, file := io.BytesIO())
    assert file.tell() < 2000


@copies
def test_resizing_a_batch_touches_no_other(epoch):
    data = torch.ones(8)
    batches = epoch(data, 2)
    first = next(batches)
    with contextlib.suppress(RuntimeError):
        first.resize_(4).zero_()
    assert next(batches).tolist() == [1, 1] and data.eq(1).all()


def test_other_results_can_grow():
    x = torch.ones(2)
    for result in (tt.cat([x]), tt.stack([x]), tt.collate([x]), tt.index(x, [0])):
        assert result.resize_(100).zero_().numel() == 100
    assert x.eq(1).all()


@copies_and_views
def test_writes_to_the_data_are_seen(epoch):
    data = {"x": torch.zeros(4), "n": np.zeros(4), "names": ["old"] * 4}
    batches = epoch(data, 2)
    next(batches)
    data["x"][:], data["n"][:], data["names"][:] = 1, 1, ["new"] * 4
    batch = next(batches)
    assert (batch["x"].tolist(), batch["n"].tolist()) == ([1, 1], [1, 1])
    assert batch["names"] == ["new", "new"]


@pytest.mark.parametrize("batches_of", [tt.iter_batches, tt.BatchLoader])
def test_a_batch_on_another_device_is_like_any_other(batches_of):
    data = {"x": torch.zeros(6), "n": np.zeros(6), "names": ["old"] * 6}
    batches = iter(batches_of(data, 2, device="meta"))
    next(batches)
    data["n"][:], data["names"][:] = 1, ["new"] * 6
    batch = next(batches)
    assert batch["names"] == ["new"] * 2
    assert batch["n"].tolist() == [1, 1] and batch["n"].base is None
    assert batch["x"].untyped_storage().nbytes() == 8


@pytest.mark.parametrize(
    "epoch", [*WITH_VIEWS.values(), lambda data, size: tt.iter_batches(data, size, device="meta")]
)
def test_inference_mode_ends_with_its_call(epoch):
    batches = epoch(torch.ones(6), 2)
    with torch.inference_mode():
        next(batches)
    batch = next(batches)
    weight = torch.ones(2, device=batch.device, requires_grad=True)
    assert not batch.is_inference()
    (batch * weight).sum().backward()


@copies_and_views
def test_data_that_comes_to_require_grad(epoch):
    data = torch.ones(6)
    batches = epoch(data, 2)
    assert not next(batches).requires_grad
    data.requires_grad_()
    for batch in batches:
        (batch**2).sum().backward()
    assert sorted(data.grad.tolist()) == [0, 0, 2, 2, 2, 2]


@copies_and_views
def test_data_that_gets_other_memory(epoch):
    data = torch.zeros(6)
    batches = epoch(data, 2)
    next(batches)
    data.data = torch.ones(6)
    assert tt.cat(batches).tolist() == [1] * 4


@copies_and_views
@pytest.mark.parametrize("name", ["x", "names"])
def test_data_that_shrinks(epoch, name):
    data = {"x": torch.arange(6), "names": list("abcdef")}
    batches = epoch(data, 2)
    next(batches)
    data["x"].resize_(3) if name == "x" else data["names"].pop()
    tree_error(lambda: next(batches), "shrunk", "against 6", path=(name,))


@copies_and_views
def test_data_that_grows_keeps_its_first_rows(epoch):
    data = torch.arange(6)
    batches = epoch(data, 4)
    first = next(batches).tolist()
    data.resize_(1000)[6:] = -1
    assert sorted(first + next(batches).tolist()) == list(range(6))


VERBS = {
    "padded collate": (
        lambda a, b: tt.collate([a, b], pad=0),
        lambda a, b: pad_sequence([a, b], batch_first=True),
    ),
    "collate": (lambda a, b: tt.collate([a, a]), lambda a, b: torch.stack([a, a])),
    "cat": (lambda a, b: tt.cat([a, b]), lambda a, b: torch.cat([a, b])),
    "index": (lambda a, b: tt.index(a, [2, 0]), lambda a, b: a[[2, 0]]),
    "epoch": (lambda a, b: next(tt.iter_batches(a, 2)), lambda a, b: a[:2]),
    "assign_": (
        lambda a, b: tt.assign_(a.clone(), slice(1, None), b[:1]),
        lambda a, b: torch.cat([a[:1], b[:1].expand_as(a[1:])]),
    ),
}
verbs = pytest.mark.parametrize(("ours", "theirs"), VERBS.values(), ids=VERBS)
rows = pytest.mark.parametrize("row", [(), (2,)])


@verbs
@rows
def test_a_trace_follows_new_inputs(ours, theirs, row):
    graph = make_fx(ours)(torch.zeros(3, *row), torch.zeros(2, *row))
    a, b = torch.rand(3, *row), torch.rand(2, *row)
    assert_equal(graph(a, b), theirs(a, b))


@verbs
@rows
def test_tangents_are_kept(ours, theirs, row):
    with forward_ad.dual_level():
        a, b = (forward_ad.make_dual(torch.rand(n, *row), torch.rand(n, *row)) for n in (3, 2))
        assert_equal(*(tuple(forward_ad.unpack_dual(verb(a, b))) for verb in (ours, theirs)))


@pytest.mark.parametrize("make", [torch.ones, np.ones])
def test_small_leaves_from_a_worker_do_not_hold_large_ones(make):
    sample = {"image": make((3, 128, 128)), "y": make(()), "weight": make(2)}
    for dataset in ([sample] * 4, tt.data.TreeDataset(tt.stack([sample] * 4))):
        [batch] = in_worker(dataset, batch_size=4, collate_fn=tt.collate)
        storages = {name: leaf.untyped_storage() for name, leaf in batch.items()}
        assert buffer_of(batch["y"]) is buffer_of(batch["weight"])
        assert buffer_of(batch["y"]).nbytes() == 128
        assert storages["image"].nbytes() == batch["image"].nbytes and batch["image"].eq(1).all()


def test_a_large_column_from_a_worker_has_one_buffer_of_its_own():
    samples = [{"sound": torch.ones(20_000 + n), "y": torch.ones(())} for n in range(3)]
    [batch] = in_worker(samples, batch_size=3, collate_fn=lambda x: tt.collate(x, ragged=True))
    assert buffer_of(batch["y"]).nbytes() == 64
    assert len({buffer_of(sound).data_ptr() for sound in batch["sound"]}) == 1


def test_a_worker_stacks_a_large_leaf_straight_into_shared_memory(monkeypatch):
    def collate(samples):
        monkeypatch.setattr(torch.Tensor, "share_memory_", torch.Tensor.is_shared)
        return [leaf.is_shared() for leaf in tt.collate(samples)]

    sample = [torch.ones(9000), np.ones(9000), torch.ones(2_000_000, 2).T]
    assert in_worker([sample] * 2, batch_size=2, collate_fn=collate) == [[True] * 3]


def test_writing_one_row_looks_at_no_more_of_a_long_list_than_its_start():
    class Counted:
        reads = 0

        def __getattribute__(self, name):
            Counted.reads += 1
            return object.__getattribute__(self, name)

    def reads_with(count):
        tree = {"x": torch.zeros(count), "names": [Counted() for _ in range(count)]}
        Counted.reads = 0
        tt.assign_(tree, count - 1, {"x": 1, "names": "last"})
        assert (tree["x"][-1], tree["names"][-1]) == (1, "last")
        return Counted.reads

    assert 0 < reads_with(10_000) <= reads_with(100)


def test_a_long_list_with_an_array_at_its_end_is_still_a_node():
    tree = [None] * 100 + [torch.zeros(101)]
    tt.assign_(tree, 0, [None] * 100 + [7])
    assert tree[0] is None and tree[-1][0] == 7
