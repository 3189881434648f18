import itertools
import json

import pytest
import torch
from helpers import FIXTURES

import treetorch as tt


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


def test_an_abandoned_epoch_is_not_continued():
    (loader,) = loaders(10, 2, 1)
    stale = iter(loader)
    next(stale)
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


def test_a_state_between_iter_and_next_is_that_of_the_new_pass():
    loader = shuffled_loader()
    for _ in loader:
        break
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


@pytest.mark.parametrize("uneven", ["pad", "drop", "exact"])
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
            head = take(stopped, steps)
            resumed = make(rank, stopped.state_dict())
            assert [head + take(resumed), take(resumed)] == expected[1:]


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


@pytest.mark.parametrize(("before", "after"), [(2, 4), (4, 1), (1, 3), (3, 2)])
@pytest.mark.parametrize("uneven", ["pad", "exact"])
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
    assert epochs_of(loader, 2) == stored["epochs_that_follow"]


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
