"""`transform=`, and the generator that it may take."""

import functools
import itertools
import json
import pickle

import pytest
import torch
from corpus import Pair
from helpers import assert_equal, seeded

import treetorch as tt

LOADERS = [tt.iter_batches, tt.BatchLoader]
DATA = {"n": torch.arange(23), "ids": tt.Ragged.from_rows([[n] * (n % 5) for n in range(23)])}


def drawn(batch, generator):
    return batch["n"].tolist(), int(torch.randint(2**62, (), generator=generator))


class Holder:
    def __init__(self, x):
        self.x = x


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("loader", LOADERS)
def test_it_runs_after_pad_and_before_device(loader, threads):
    def transform(batch):
        assert batch["ids"].is_cpu and batch["seen"].shape == batch["ids"].shape
        return Pair(batch["ids"].sum(), [Holder(batch["n"]), DATA["ids"], tt.Column([batch["n"]])])

    pad = {"ids": tt.Pad(0, mask="seen")}
    batch = next(
        iter(loader(DATA, 4, pad=pad, transform=transform, device="meta", threads=threads))
    )
    tensors = tt.utils.get_tensors(batch)
    assert type(batch) is Pair and len(tensors) >= 4 and all(x.is_meta for x in tensors)
    assert DATA["ids"].values.is_cpu


@pytest.mark.parametrize("transform", [torch.neg, torch.nn.Softsign(), tt.to_numpy, len])
def test_any_function(transform):
    x = torch.arange(5.0)
    assert_equal(list(tt.iter_batches(x, 2, transform=transform)), list(map(transform, x.split(2))))


class Noise(torch.nn.Module):
    def forward(self, batch, *, generator=None):
        return drawn(batch, generator)


def test_a_module_and_a_partial_get_the_generator_too():
    forms = [drawn, Noise(), functools.partial(drawn), lambda x, generator=0: drawn(x, generator)]
    first, *others = [list(tt.BatchLoader(DATA, 4, seed=1, transform=form)) for form in forms]
    assert others == [first] * 3


@pytest.mark.slow
def test_so_does_a_compiled_module():
    compiled = torch.compile(Noise(), backend="eager")
    with torch.compiler.set_stance("force_eager"):
        found, expected = (
            list(tt.BatchLoader(DATA, 9, seed=1, transform=f)) for f in (compiled, drawn)
        )
    assert found == expected


OPTIONS = [{}, {"shuffle": True}, {"group_by": "ids", "shuffle": True}, {"weights": DATA["n"]}]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("world_size", [1, 2, 5])
def test_each_batch_has_its_own_numbers_also_after_a_resume(options, world_size):
    numbers = []
    for rank in range(world_size):
        ranks = {"rank": rank, "world_size": world_size}
        new = functools.partial(tt.BatchLoader, DATA, 2, transform=drawn, **ranks, **options)
        loader = new(seed=3)
        run = [(batch, json.dumps(loader.state_dict())) for _ in range(2) for batch in loader]
        batches = [batch for batch, _ in run]
        for step, (_, state) in enumerate(run[:-1], 1):
            resumed = new(seed=4)
            resumed.load_state_dict(json.loads(state))
            assert [*resumed, *resumed][: len(run) - step] == batches[step:]
        numbers += [number for _, number in [*batches, *new(seed=4)]]
    assert len(set(numbers)) == len(numbers)


def test_a_grouped_batch_has_its_numbers_on_any_rank():
    new = functools.partial(tt.BatchLoader, DATA, 2, group_by="ids", seed=0, transform=drawn)
    shared = [batch for rank in range(2) for batch in new(rank=rank, world_size=2)]
    assert sorted(shared) == sorted(new())


def test_the_seeds_never_change():
    loader = tt.BatchLoader(
        DATA, 16, seed=7, transform=lambda _, generator: generator.initial_seed()
    )
    assert [*loader, *loader] == [
        12101915757883225774,
        1533935368716612851,
        10031494772767240784,
        1736165348150194168,
    ]


@pytest.mark.parametrize("loader", LOADERS)
def test_without_a_shuffle_it_still_obeys_manual_seed(loader):
    def run(seed):
        torch.manual_seed(seed)
        return list(loader(DATA, 8, transform=drawn)), list(loader(DATA, 8, transform=drawn))

    assert run(0) == run(0) != run(1) and run(0)[0] != run(0)[1]


@pytest.mark.parametrize("data", [DATA, tt.data.Subset(DATA, slice(20))])
def test_the_generator_of_iter_batches_seeds_it_and_the_order_stays(data):
    def run(**options):
        return list(tt.iter_batches(data, 8, generator=seeded(), **options))

    before = torch.get_rng_state()
    assert run(transform=drawn) == run(transform=drawn, threads=2)
    order = [batch["n"].tolist() for batch in run(shuffle=True)]
    assert [rows for rows, _ in run(shuffle=True, transform=drawn)] == order
    assert torch.equal(before, torch.get_rng_state())
    with pytest.raises(ValueError, match="no effect"):
        run(transform=len)


def test_a_look_draws_the_numbers_of_the_next_pass():
    loader = tt.BatchLoader(DATA, 4, shuffle=True, transform=drawn, threads=1)
    look = next(iter(loader))
    first, *_ = loader
    assert look == first


def test_a_pickle_goes_on_with_it():
    loader = tt.BatchLoader(DATA, 4, transform=drawn, threads=1)
    epoch = iter(loader)
    list(itertools.islice(epoch, 2))
    again = pickle.loads(pickle.dumps(loader))
    again.load_state_dict(again.state_dict())
    assert list(again) == list(epoch)


@pytest.mark.parametrize("threads", [0, 1])
@pytest.mark.parametrize("loader", LOADERS)
def test_mistakes(loader, threads):
    with pytest.raises(TypeError, match="transform must be a function"):
        loader(DATA, 2, transform=[len])
    with pytest.raises(TypeError, match=f"{loader.__name__}: the transform returned None"):
        list(loader(DATA, 2, transform=dict.clear, threads=threads))
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(loader(DATA, 2, transform=lambda _: next(iter(())), threads=threads))
