"""A `BatchSampler` under a `DataLoader`, whose workers draw from it ahead of the loop."""

import itertools

import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from treetorch.data import BatchSampler

ROWS, STEPS = 11, 6
WORKERS = [
    {},
    {"num_workers": 1},
    {"num_workers": 2, "prefetch_factor": 4},
    {"num_workers": 1, "prefetch_factor": 1, "persistent_workers": True},
]
each_setting = pytest.mark.parametrize("workers", WORKERS, ids=str)


def new_sampler(state=None):
    sampler = BatchSampler(ROWS, 2, shuffle=True, seed=1)
    if state:
        sampler.load_state_dict(state)
    return sampler


def new_loader(cls=DataLoader, state=None, **workers):
    return cls(range(ROWS), batch_sampler=new_sampler(state), collate_fn=list, **workers)


def batches_from(sampler, count):
    endless = itertools.chain.from_iterable(itertools.repeat(sampler))
    return list(itertools.islice(endless, count))


EXPECTED = batches_from(new_sampler(), 4 * STEPS)


def assert_stands_at(loader, step):
    resumed = new_sampler(loader.batch_sampler.state_dict())
    assert batches_from(resumed, STEPS + 1) == EXPECTED[step : step + STEPS + 1]


@each_setting
def test_the_state_counts_the_batches_that_the_loop_has_got(workers):
    loader, step = new_loader(**workers), 0
    for epoch in range(2):
        batches = iter(loader)
        assert_stands_at(loader, step)
        for batch in batches:
            assert batch == EXPECTED[step]
            step += 1
            assert_stands_at(loader, step)
        assert loader.batch_sampler.epoch == epoch + 1


@each_setting
def test_so_it_does_after_the_loop_was_left_near_its_end(workers):
    loader = new_loader(**workers)
    list(itertools.islice(loader, STEPS - 1))
    assert_stands_at(loader, STEPS - 1)


@each_setting
def test_a_look_changes_nothing(workers):
    stopped = new_sampler()
    batches_from(stopped, 2)
    loader = new_loader(state=stopped.state_dict(), **workers)
    assert next(iter(loader)) == EXPECTED[2]
    assert list(loader) == EXPECTED[2:STEPS]
    assert next(iter(loader)) == EXPECTED[STEPS]
    assert list(loader) == EXPECTED[STEPS : 2 * STEPS]


@each_setting
def test_collect(workers):
    loader = new_loader(**workers)
    assert loader.batch_sampler.collect(map(torch.tensor, loader)).tolist() == list(range(ROWS))


@each_setting
@pytest.mark.parametrize("steps", [0, 1, 3, STEPS, STEPS + 1])
def test_a_stateful_loader_resumes(workers, steps):
    stopped, resumed = (new_loader(StatefulDataLoader, **workers) for _ in range(2))
    head = list(itertools.islice(stopped, steps))
    assert_stands_at(stopped, len(head))
    resumed.load_state_dict(stopped.state_dict())
    rest = list(resumed) + list(resumed)
    assert head + rest == EXPECTED[: (2 + (steps > STEPS)) * STEPS]


def test_an_epoch_that_is_chosen_after_the_workers_began_is_an_error():
    loader = new_loader(num_workers=1)
    batches = iter(loader)
    loader.batch_sampler.set_epoch(0)
    assert list(batches) == EXPECTED[:STEPS] and loader.batch_sampler.epoch == 1
    batches = iter(loader)
    loader.batch_sampler.set_epoch(3)
    with pytest.raises(ValueError, match=r"^BatchSampler: workers had begun .* before epoch 3"):
        next(batches)
    batches._shutdown_workers()
    assert list(loader) == EXPECTED[3 * STEPS :]


def test_so_it_is_if_they_resumed_after_the_last_batch():
    stopped, resumed = (new_loader(StatefulDataLoader, num_workers=1) for _ in range(2))
    list(itertools.islice(stopped, STEPS))
    resumed.load_state_dict(stopped.state_dict())
    batches = iter(resumed)
    with pytest.raises(ValueError, match=r"^set_epoch: workers had begun another pass"):
        resumed.batch_sampler.set_epoch(1)
    assert not list(batches)
    resumed.batch_sampler.set_epoch(1)
    assert list(resumed) == EXPECTED[STEPS : 2 * STEPS]


def test_batches_that_come_out_of_order_have_no_state_and_are_not_collected():
    loader = new_loader(num_workers=2, in_order=False)
    batches = iter(loader)
    outputs = [next(batches), next(batches)]
    with pytest.raises(ValueError, match=r"^state_dict: workers draw batches with in_order=False"):
        loader.batch_sampler.state_dict()
    with pytest.raises(ValueError, match=r"^collect: with in_order=False"):
        loader.batch_sampler.collect(map(torch.tensor, [*outputs, *batches]))
    assert_stands_at(loader, STEPS)


class Wrapper:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        yield from self.sampler


def test_behind_a_wrapper_there_is_a_state_only_between_epochs():
    sampler = new_sampler()
    batches = iter(DataLoader(range(ROWS), batch_sampler=Wrapper(sampler), num_workers=1))
    outputs = []
    for _ in range(STEPS - 1):
        outputs.append(next(batches))
        with pytest.raises(
            ValueError, match=r"^state_dict: workers draw batches through a wrapper"
        ):
            sampler.state_dict()
    assert sampler.collect([*outputs, *batches]).tolist() == list(range(ROWS))
    assert list(new_sampler(sampler.state_dict())) == EXPECTED[STEPS : 2 * STEPS]
