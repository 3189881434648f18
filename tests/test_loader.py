import itertools
import json
import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from helpers import FIXTURES

import treetorch as tt
from treetorch._batches import loader as loader_module


def loaders(rows, batch_size, world_size, state=None, **options):
    made = [
        tt.BatchLoader(torch.arange(rows), batch_size, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]
    if state is not None:
        for loader in made:
            loader.load_state_dict(json.loads(json.dumps(state)))
    return made


def take(loader, steps=None):
    return [batch.tolist() for batch in itertools.islice(loader, steps)]


def rows_of(made, steps=None):
    return sorted(row for loader in made for batch in take(loader, steps) for row in batch)


def test_each_epoch_has_its_own_order_from_the_seed():
    loader, twin, other = (
        tt.BatchLoader(torch.arange(50), 8, shuffle=True, seed=s) for s in (1, 1, 2)
    )
    epochs = [take(loader), take(loader)]
    assert epochs == [take(twin), take(twin)]
    assert len({str(epoch) for epoch in [*epochs, take(other), take(other)]}) == 4
    assert (loader.epoch, len(loader)) == (2, 7)


def test_alone_the_default_seed_comes_from_torch():
    def first_epochs(torch_seed, **options):
        torch.manual_seed(torch_seed)
        return [take(tt.BatchLoader(torch.arange(50), 50, **options)) for _ in range(2)]

    for options in ({"shuffle": True}, {"weights": torch.ones(50)}):
        assert first_epochs(1, **options) == first_epochs(1, **options)
        assert len(set(map(str, first_epochs(1, **options) + first_epochs(2, **options)))) == 4
    assert first_epochs(1, shuffle=True, rank=0) == first_epochs(2, shuffle=True, seed=0)


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "seed": 1}], ids=str)
def test_a_loader_that_needs_no_seed_leaves_torchs_generator_alone(options):
    before = torch.get_rng_state()
    take(tt.BatchLoader(torch.arange(5), 2, **options))
    assert torch.equal(torch.get_rng_state(), before)


def test_the_device_is_chosen_when_a_pass_starts():
    with (
        mock.patch.object(torch.cuda, "is_available", return_value=True),
        mock.patch.object(torch, "empty", side_effect=AssertionError("a context on the first GPU")),
    ):
        loader = tt.BatchLoader(torch.arange(4), 4, device="cuda")
    for current in map(torch.device, ("meta", "cpu")):
        with mock.patch.object(loader_module, "usable_device", {"cuda": current}.get):
            assert [batch.device for batch in loader] == [current]
    with pytest.raises(RuntimeError, match="nowhere"):
        tt.BatchLoader(torch.arange(4), 4, device="nowhere")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_cuda_is_the_device_that_is_current_when_a_pass_starts():
    loader = tt.BatchLoader(torch.arange(4), 4, device="cuda")
    with torch.cuda.device(1):
        assert [batch.device.index for batch in loader] == [1]


def test_an_abandoned_epoch_is_not_continued():
    (loader,) = loaders(10, 2, 1)
    take(loader, 3)
    assert take(loader, 2) == [[0, 1], [2, 3]]
    assert (loader.epoch, loader.state_dict()["position"]) == (1, 4)


def shuffled_loader(state=None):
    return loaders(10, 2, 1, state, shuffle=True)[0]


def epochs_of(loader, count):
    return [take(loader) for _ in range(count)]


@pytest.mark.parametrize("steps_after_the_peek", [0, 2])
def test_the_state_follows_the_pass_under_way_after_a_peek(steps_after_the_peek):
    loader = shuffled_loader()
    under_way = iter(loader)
    next(under_way)
    next(iter(loader))
    take(under_way, steps_after_the_peek)
    resumed = shuffled_loader(loader.state_dict())
    assert epochs_of(resumed, 3) == [take(under_way), *epochs_of(loader, 2)]


def resumed_at(steps):
    stopped = shuffled_loader()
    take(stopped), take(stopped, steps)
    return shuffled_loader(stopped.state_dict())


@pytest.mark.parametrize("steps", [0, 2, 4])
def test_a_look_changes_nothing(steps):
    loader, twin = resumed_at(steps), resumed_at(steps)
    for _ in range(3):
        seen = next(iter(loader)).tolist()
        assert loader.state_dict() == twin.state_dict()
        epoch = take(loader)
        assert epoch == take(twin) and seen == epoch[0]


def test_a_look_whose_iterator_is_kept_does_not_cost_the_rest_of_a_resumed_epoch():
    loader, twin = resumed_at(2), resumed_at(2)
    kept = iter(loader)
    next(kept)
    for _ in range(2):
        assert take(loader) == take(twin)
        assert loader.state_dict() == twin.state_dict()


def test_a_look_after_a_pass_was_left_keeps_its_state():
    loader = shuffled_loader()
    take(loader, 3)
    state = loader.state_dict()
    next(iter(loader)), iter(loader)
    assert loader.state_dict() == state and state["position"] == 6


def test_looks_in_a_row_go_on_to_new_epochs():
    firsts, loader = [epoch[0] for epoch in epochs_of(shuffled_loader(), 4)], shuffled_loader()
    assert [next(iter(loader)).tolist() for _ in range(5)] == [firsts[0], *firsts]
    assert loader.epoch == 4


def test_looks_inside_a_pass_differ_and_leave_the_next_epoch_alone():
    loader, twin = loaders(100, 10, 1, shuffle=True) + loaders(100, 10, 1, shuffle=True)
    seen = {tuple(next(iter(loader)).tolist()) for _ in loader}
    take(twin)
    assert len(seen) >= 8 and take(loader) == take(twin)


@pytest.mark.parametrize("other", [iter, lambda loader: take(loader, 2), take])
def test_the_state_is_that_of_the_open_pass(other):
    (loader,) = loaders(100, 10, 1, shuffle=True)
    under_way = iter(loader)
    take(under_way, 3)
    kept = other(loader)
    assert (loader.epoch, loader.state_dict()["position"]) == (0, 30)
    del kept, under_way
    assert (loader.epoch, loader.state_dict()["position"]) == (0, 30)


def test_of_two_open_passes_the_state_is_that_of_the_last_to_give_a_batch():
    (loader,) = loaders(100, 10, 1, shuffle=True)
    first, second, places = iter(loader), iter(loader), []
    for batches in (first, first, second, second, first, second):
        next(batches)
        places.append((loader.epoch, loader.state_dict()["position"]))
    assert places == [(0, 10), (0, 20), (0, 20), (1, 20), (0, 30), (1, 30)]


def test_two_streams_of_one_loader_differ():
    def endless():
        while True:
            yield from loader

    loader, expected = shuffled_loader(), epochs_of(shuffled_loader(), 2)
    pairs = itertools.islice(zip(endless(), endless(), strict=True), 5)
    assert [take(stream) for stream in zip(*pairs, strict=True)] == expected


@pytest.mark.parametrize("steps", [0, 2])
def test_four_threads_get_four_epochs(steps):
    loader, barrier = resumed_at(steps), threading.Barrier(4)

    def run(_):
        batches = iter(loader)
        first = take(batches, 1)
        barrier.wait()
        return first + take(batches)

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(run, range(4))) == sorted(epochs_of(resumed_at(steps), 4))
    assert loader.epoch == 5


def test_a_state_between_iter_and_next_is_that_of_the_new_pass():
    loader = shuffled_loader()
    take(loader, 2)
    following = iter(loader)
    assert take(shuffled_loader(loader.state_dict())) == take(following)


def test_set_epoch_chooses_the_next_pass_even_after_iter():
    expected, loader = epochs_of(shuffled_loader(), 5), shuffled_loader()
    batches = iter(loader)
    loader.sampler.set_epoch(3)
    assert (loader.epoch, take(batches), take(loader)) == (3, expected[3], expected[4])
    loader.set_epoch(1)
    assert take(loader) == expected[1]
    with pytest.raises(ValueError, match="set_epoch: epoch must be at least 0"):
        loader.set_epoch(-1)


@pytest.mark.parametrize(("epoch", "skipped"), [(1, 2), (2, 0)])
def test_set_epoch_keeps_a_loaded_position_in_that_epoch_only(epoch, skipped):
    expected, stopped = epochs_of(shuffled_loader(), 3), shuffled_loader()
    take(stopped), take(stopped, 2)
    resumed = shuffled_loader(stopped.state_dict())
    resumed.set_epoch(epoch)
    assert take(resumed) == expected[epoch][skipped:]


@pytest.mark.parametrize("uneven", [None, "pad", "drop", "exact"])
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("world_size", [1, 3])
@pytest.mark.parametrize("shuffle", [False, True])
def test_resuming_at_any_step_equals_the_uninterrupted_run(uneven, drop_last, world_size, shuffle):
    def make(rank, state=None):
        options = {"shuffle": shuffle, "uneven": uneven, "drop_last": drop_last}
        return loaders(19, 2, world_size, state, seed=5 if state is None else 0, **options)[rank]

    for rank in range(world_size):
        whole = make(rank)
        expected = [take(whole) for _ in range(3)]
        assert len(expected[0]) == len(whole)
        for steps in range(len(whole) + 1):
            stopped = make(rank)
            take(stopped)
            head = take(under_way := iter(stopped), steps)
            resumed = make(rank, stopped.state_dict())
            assert [head + take(resumed), take(resumed)] == expected[1:]
            assert head + take(under_way) == expected[1]


@pytest.mark.parametrize("rows", [1, 2, 7, 12])
@pytest.mark.parametrize("world_size", [2, 3, 5])
def test_uneven_rows(rows, world_size):
    def made(uneven):
        return loaders(rows, 2, world_size, shuffle=True, uneven=uneven)

    assert rows_of(made("exact")) == list(range(rows))
    padded, dropped = rows_of(made("pad")), rows_of(made("drop"))
    assert (set(padded), len(padded)) == (set(range(rows)), rows + -rows % world_size)
    assert len(set(dropped)) == len(dropped) == rows - rows % world_size
    for uneven in ("pad", "drop"):
        assert len({len(take(loader)) for loader in made(uneven)}) == 1


def test_by_default_the_last_batches_get_smaller():
    assert list(map(take, loaders(7, 4, 2))) == [[[0, 2, 4, 6]], [[1, 3, 5]]]
    assert list(map(take, loaders(9, 4, 2))) == [[[0, 2], [4, 6, 8]], [[1, 3], [5, 7]]]
    assert list(map(take, loaders(7, 2, 2, drop_last=True))) == [[[0, 2]], [[1, 3]]]


@pytest.mark.parametrize(("rows", "batch_size"), [(7, 1), (2, 5)])
def test_where_that_cannot_be_only_a_shuffled_loader_pads(rows, batch_size):
    with pytest.raises(ValueError, match=rf'^BatchLoader: {rows} rows .* 3 ranks .*uneven="exact"'):
        loaders(rows, batch_size, 3)
    padded = loaders(rows, batch_size, 3, shuffle=True, uneven="pad")
    assert list(map(take, loaders(rows, batch_size, 3, shuffle=True))) == list(map(take, padded))


@pytest.mark.parametrize(("before", "after"), [(2, 4), (4, 1), (1, 3), (3, 2)])
@pytest.mark.parametrize("uneven", [None, "pad", "exact"])
def test_resuming_on_another_world_size(before, after, uneven):
    first = loaders(1797, 32, before, shuffle=True, uneven=uneven)
    head = rows_of(first, 6)
    assert all(loader.state_dict() == first[0].state_dict() for loader in first)
    rest = rows_of(loaders(1797, 20, after, first[0].state_dict(), shuffle=True, uneven=uneven))
    assert set(head + rest) == set(range(1797))
    assert len(head + rest) - 1797 == (-(1797 - len(head)) % after if uneven == "pad" else 0)


def stored_state(version):
    return json.loads((FIXTURES / f"loader_state_v{version}.json").read_text())


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_state_still_resumes(version):
    stored = stored_state(version)
    (loader,) = loaders(20, 4, 1, stored["state"], shuffle=True)
    (again,) = loaders(20, 4, 1, loader.state_dict(), shuffle=True)
    assert epochs_of(loader, 2) == epochs_of(again, 2) == stored["epochs_that_follow"]
    (fresh,) = loaders(20, 4, 1, shuffle=True)
    loader.load_state_dict(fresh.state_dict())
    assert take(loader) == take(fresh)


@pytest.mark.parametrize("version", [1, 2])
def test_a_torch_that_shuffles_otherwise_is_noticed(version, monkeypatch):
    state, randperm = stored_state(version)["state"], torch.randperm
    monkeypatch.setattr(torch, "randperm", lambda *args, **kw: randperm(*args, **kw).flip(0))
    (loader,) = loaders(20, 4, 1, shuffle=True)
    with pytest.raises(ValueError, match=r'another order.*set_epoch\(state\["epoch"\]\)'):
        loader.load_state_dict(state)
    loader.set_epoch(state["epoch"])
    assert rows_of([loader]) == list(range(20))


@pytest.mark.parametrize(
    "change",
    [
        {"rows": 11},
        {"shuffle": True},
        {"version": 99},
        {"position": 11},
        {"offset": 1},
        {"epoch": -1},
        {"seed": "1"},
    ],
    ids=str,
)
def test_a_state_that_does_not_fit_changes_nothing(change):
    (loader,) = loaders(10, 2, 1)
    before = loader.state_dict()
    with pytest.raises((ValueError, TypeError), match=next(iter(change))):
        loader.load_state_dict({**before, "epoch": 3, **change})
    for broken in ({}, {"version": 1}, None):
        with pytest.raises(ValueError, match="state"):
            loader.load_state_dict(broken)
    assert loader.state_dict() == before


@pytest.mark.parametrize(
    "options", [{"rank": 2, "world_size": 2}, {"world_size": 2}, {"rank": -1}, {"uneven": "x"}]
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match="BatchLoader: "):
        tt.BatchLoader(torch.arange(4), 2, **options)


def arrays_of(values):
    tensors = [values.to(dtype) for dtype in (torch.bfloat16, torch.float8_e5m2, torch.uint16)]
    numbers = values.numpy()
    return [
        *tensors,
        values * 1j,
        values.double().requires_grad_(),
        *(numbers.astype(dtype) for dtype in (">i4", "U4", "O", [("a", "f4")])),
        tt.Ragged(values, range(41)),
        tt.Ragged(numbers, range(41)),
        tt.Column(values[:, None]),
        tt.Column(values.tolist()),
        tt.data.Shards(values.split(7)),
    ]


def test_ranks_can_tell_their_data_apart_whatever_its_kind():
    def digests(values):
        return [tt.BatchLoader(array, 2)._data_digest() for array in arrays_of(values)]

    values = torch.arange(40)
    assert digests(values) == digests(values.clone())
    for other in (values + 40, values.flip(0)):
        assert all(map(operator.ne, digests(values), digests(other)))
    unread = [values.to("meta"), values.to_sparse(), tt.Ragged(values, range(41)).to_nested()]
    assert tt.BatchLoader(unread, 2)._data_digest() == tt.BatchLoader(unread, 3)._data_digest()
