"""Every kind of order, on any number of ranks: its rows, its steps and its state."""

import collections
import itertools
import json
import pickle

import numpy as np
import pytest
import torch
from helpers import FIXTURES, seeded, tree_error
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import treetorch as tt
from treetorch.data import BatchSampler

thorough = settings(max_examples=150)
KINDS = ["plain", "weighted", "grouped", "padded budget", "summed budget"]
each_kind = pytest.mark.parametrize("kind", KINDS)
world_sizes, unevens = st.integers(1, 5), st.sampled_from(["pad", "drop", "exact"])


@st.composite
def orders(draw, kind):
    """The arguments of a sampler."""
    numbers = draw(st.lists(st.integers(0, 6) | st.integers(0, 200), min_size=1, max_size=40))
    options = {"rows": len(numbers), "batch_size": draw(st.integers(1, 7))}
    options.update(shuffle=draw(st.booleans()), seed=draw(st.integers(0, 3)))
    if kind == "weighted":
        assume(any(numbers))
        options["weights"] = numbers
    elif kind != "plain":
        options["lengths"] = numbers
    if "budget" in kind:
        options["batch_size"] = draw(st.sampled_from([None, options["batch_size"]]))
        options["max_tokens"] = max(numbers) + draw(st.integers(1, 300))
        options["padded"] = kind == "padded budget"
    return options


def samplers(options, world_size=1, state=None, **more):
    made = [
        BatchSampler(**options, **more, rank=r, world_size=world_size) for r in range(world_size)
    ]
    for sampler in made if state else ():
        sampler.load_state_dict(json.loads(json.dumps(state)))
    return made


def flat(batches):
    return [row for batch in batches for row in batch]


def places(options, by_rank):
    """What the ranks took in turn: batches where the rows are grouped, or else rows."""
    shares = by_rank if "lengths" in options else map(flat, by_rank)
    return [place for turn in itertools.zip_longest(*shares) for place in turn if place is not None]


def evened(order, world_size, uneven, first=None):
    if uneven == "drop":
        return order[: len(order) - len(order) % world_size]
    extra = -len(order) % world_size if uneven == "pad" else 0
    return order + list(itertools.islice(itertools.cycle(first or order), extra))


@each_kind
@thorough
@given(st.data())
def test_each_row_comes_as_often_as_it_should(kind, data):
    options = data.draw(orders(kind))
    [sampler] = samplers(options)
    for _ in range(3):
        batches = list(sampler)
        assert len(batches) == len(sampler) and all(batches)
        assert max(map(len, batches)) <= (options["batch_size"] or options["rows"])
        if kind == "weighted":
            assert len(flat(batches)) == options["rows"]
            assert all(options["weights"][row] for row in flat(batches))
        else:
            assert sorted(flat(batches)) == list(range(options["rows"]))
        for batch in batches if "budget" in kind else ():
            lengths = [options["lengths"][row] for row in batch]
            tokens = len(batch) * max(lengths) if options["padded"] else sum(lengths)
            assert tokens <= options["max_tokens"]


@each_kind
@thorough
@given(st.data(), world_sizes, unevens)
def test_the_ranks_share_one_order(kind, data, world_size, uneven):
    options = data.draw(orders(kind))
    alone, ranks = samplers(options), samplers(options, world_size, uneven=uneven)
    for _ in range(2):
        whole, by_rank = places(options, [list(alone[0])]), list(map(list, ranks))
        assert places(options, by_rank) == evened(whole, world_size, uneven)
        steps = list(map(len, by_rank))
        assert steps == list(map(len, ranks))
        assert max(steps) - min(steps) <= (uneven == "exact")


@pytest.mark.parametrize("kind", KINDS[:3])
@given(st.data(), world_sizes, unevens)
def test_drop_last_leaves_full_batches_only(kind, data, world_size, uneven):
    options = data.draw(orders(kind))
    ranks = samplers(options, world_size, uneven=uneven, drop_last=True)
    by_rank = list(map(list, ranks))
    assert list(map(len, by_rank)) == list(map(len, ranks))
    assert all(len(batch) == options["batch_size"] for batch in flat(by_rank))
    assert uneven == "exact" or len(set(map(len, by_rank))) == 1
    assert len(flat(flat(by_rank))) > options["rows"] - options["batch_size"] * world_size


@each_kind
@thorough
@given(st.data(), world_sizes, world_sizes, unevens)
def test_a_state_resumes_exactly_on_any_world_size(kind, data, before, after, uneven):
    options = data.draw(orders(kind))
    [alone], stopped = samplers(options), samplers(options, before, uneven=uneven)
    epochs = [places(options, [list(alone)]) for _ in range(3)]
    steps = data.draw(st.integers(0, min(map(len, stopped))))
    list(map(list, stopped))
    under_way = list(map(iter, stopped))
    head = places(options, [list(itertools.islice(rank, steps)) for rank in under_way])
    state = stopped[0].state_dict()
    assert all(rank.state_dict() == state for rank in stopped)
    resumed = samplers({**options, "seed": 99}, after, state, uneven=uneven)
    rest, following = (places(options, list(map(list, resumed))) for _ in range(2))
    # A rank's last batch may be short, and then the few rows that "drop" leaves out count as done.
    done = state["position"]
    assert head[:done] == epochs[1][: len(head)] and (done <= len(head) or uneven != "pad")
    assert rest == evened(epochs[1][done:], after, uneven, epochs[1])
    assert done <= len(head) or uneven == "drop" or steps < len(stopped[0])
    assert following == evened(epochs[2], after, uneven)


def run_by_default(options, world_size, state, steps, lookers):
    """Each rank's batches and state after that many steps. None if the rows cannot be shared."""
    try:
        ranks = samplers(options, world_size, state)
        for rank, sampler in enumerate(ranks):
            if rank in lookers and len(sampler):
                next(iter(sampler), None)
        under_way = list(map(iter, ranks))
        by_rank = [list(itertools.islice(batches, steps)) for batches in under_way]
    except ValueError as error:
        assert not options["shuffle"] and "uneven=" in str(error)
        return None
    assert len(set(map(len, by_rank))) == 1 and all(flat(by_rank))
    assert state or len(by_rank[0]) == min(steps, len(ranks[0]))
    states = [rank.state_dict() for rank in ranks]
    assert states == states[:1] * world_size
    return by_rank, states[0]


@each_kind
@settings(max_examples=250)
@given(st.data())
def test_by_default_each_row_comes_once_over_any_stops_looks_and_world_sizes(kind, data):
    options = data.draw(orders(kind))
    whole = list(samplers(options)[0])
    left, state = collections.Counter(flat(whole)), None
    while left:
        world_size, steps = data.draw(world_sizes), data.draw(st.integers(1, 12))
        lookers = data.draw(st.sets(st.integers(0, world_size - 1)))
        # The fewest steps that the rest takes, and whether it has a row for each batch of them.
        if "lengths" in options:
            batches = sum(any(row in left for row in batch) for batch in whole)
        else:
            batches = -(-left.total() // options["batch_size"])
        can_be_even = -(-batches // world_size) * world_size <= left.total()
        run = run_by_default(options, world_size, state, steps, lookers)
        if run is None:
            # A loader that could not share a whole epoch is refused when it is built.
            assert not can_be_even or -(-len(whole) // world_size) * world_size > options["rows"]
            return
        by_rank, state = run
        taken = collections.Counter(flat(flat(by_rank)))
        assert taken <= left or not can_be_even
        assert len(by_rank[0]) == min(steps, -(-batches // world_size))
        for batch in flat(by_rank):
            assert len(batch) <= (options["batch_size"] or options["rows"])
            assert "lengths" not in options or any(set(batch) <= set(own) for own in whole)
        left -= taken
    assert not list(samplers(options, 1, state)[0]) or state["epoch"] == 1


@each_kind
@thorough
@given(st.data(), world_sizes)
def test_by_default_a_resumed_run_has_the_batches_of_one_that_was_not_stopped(kind, data, size):
    options = {**data.draw(orders(kind)), "shuffle": True}
    whole, _ = run_by_default(options, size, None, 99, ())
    steps = data.draw(st.integers(0, len(whole[0])))
    _, state = run_by_default(options, size, None, steps, ())
    rest, _ = run_by_default(options, size, state, 99, ())
    if options["rows"] >= len(whole[0]) * size:  # or else the rest may need no padding
        assert rest == [batches[steps:] for batches in whole]
    assert [len(batches) for batches in rest] == [len(whole[0]) - steps] * size


def test_a_batch_is_cut_across_steps_if_the_last_ones_have_too_few_rows():
    options = {"rows": 6, "lengths": [9, 3, 3, 3, 9, 9], "max_tokens": 9, "shuffle": True}
    offsets = set()
    for seed in range(12):
        ranks = samplers({**options, "seed": seed}, 3)
        under_way = list(map(iter, ranks))
        first = flat(map(next, under_way))
        state = ranks[0].state_dict()
        assert sorted(first + flat(samplers(options, 1, state)[0])) == list(range(6))
        offsets.add(state["offset"])
    assert offsets == {0, 1, 2}


@pytest.mark.parametrize("world_size", [1, 3])
@pytest.mark.parametrize("kind", KINDS[:3])
def test_an_epoch_of_many_plans(kind, world_size):
    numbers = np.arange(40_001) % 97
    options = {"rows": len(numbers), "batch_size": 7, "shuffle": True}
    options.update(
        {"weighted": {"weights": numbers}, "grouped": {"lengths": numbers}}.get(kind, {})
    )
    [alone] = samplers({**options, "batch_size": 7 if kind == "grouped" else 10**5})
    rows = flat(alone)
    by_rank = list(map(list, samplers(options, world_size)))
    found = places(options, by_rank)
    assert (flat(found) if kind == "grouped" else found) == rows
    assert kind == "weighted" or sorted(rows) == list(range(len(numbers)))


@each_kind
@given(st.data(), world_sizes, unevens)
def test_a_loader_is_a_sampler_and_a_gather(kind, data, world_size, uneven):
    options = data.draw(orders(kind))
    place = {"rank": world_size - 1, "world_size": world_size, "uneven": uneven}
    sampler = BatchSampler(**options, **place)
    tree = {"row": torch.arange(options.pop("rows"))}
    if "lengths" in options:
        tree["ids"] = tt.Ragged.from_rows([[1] * n for n in options.pop("lengths")])
        options.update(group_by="ids", pad=0 if options.pop("padded", True) else None)
    loader = tt.BatchLoader(tree, **options, **place)
    for _ in range(2):
        assert [batch["row"].tolist() for batch in loader] == list(sampler)
        assert (len(loader), loader.state_dict()) == (len(sampler), sampler.state_dict())
        loader, sampler = pickle.loads(pickle.dumps((loader, sampler)))


LENGTHS = torch.randn(4000, generator=seeded()).mul(0.8).add(4).exp().long().tolist()


@pytest.mark.parametrize("size", [{"batch_size": 16}, {"max_tokens": 2048}], ids=str)
def test_grouped_batches_have_little_padding_and_differ_between_epochs(size):
    sampler = BatchSampler(len(LENGTHS), lengths=LENGTHS, shuffle=True, seed=0, **size)
    first, second = list(sampler), list(sampler)
    widths = [max(LENGTHS[row] for row in batch) for batch in first]
    ranked = sorted(LENGTHS, reverse=True)
    least = sum(ranked[::16]) * 16 if "batch_size" in size else sum(LENGTHS) * 1.06
    assert np.dot(widths, list(map(len, first))) < least * 1.02
    assert abs(np.corrcoef(widths, range(len(first)))[0, 1]) < 0.2
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < len(first) / 5


@pytest.mark.parametrize("padded", [True, False])
def test_a_budget_is_nearly_used_up(padded):
    sampler = BatchSampler(len(LENGTHS), lengths=LENGTHS, max_tokens=4096, padded=padded)
    assert sum(LENGTHS) / (len(sampler) * 4096) > 0.9


def test_drop_last_does_not_always_drop_the_same_rows():
    sampler = BatchSampler(9, 4, lengths=range(9), shuffle=True, drop_last=True, seed=0)
    assert set(flat(flat(list(sampler) for _ in range(5)))) == set(range(9))


@pytest.mark.parametrize("scale", [1e-320, 1, 1e307])
def test_rows_are_drawn_in_proportion_to_their_weights(scale):
    weights = np.tile([0.0, 1, 3, 6], 5000) * scale
    sampler = BatchSampler(20_000, 64, weights=weights, seed=0)
    counts = collections.Counter(row % 4 for row in flat(sampler))
    assert [counts[n] / 20_000 for n in range(4)] == pytest.approx([0, 0.1, 0.3, 0.6], abs=0.01)


def test_more_rows_than_multinomial_takes():
    weights = torch.zeros(2**24 + 2, dtype=torch.bool)
    weights[-1] = True
    sampler = BatchSampler(len(weights), 3, weights=weights, rank=0, world_size=1000)
    assert next(iter(sampler)) == [2**24 + 1] * 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"weights": [1, -1, 1]}, ValueError, "row 1 has -1"),
        ({"weights": [1, 1, np.nan]}, ValueError, "row 2 has nan"),
        ({"weights": torch.tensor([np.inf, 1, 1])}, ValueError, "row 0 has inf"),
        ({"weights": [0, 0, 0]}, ValueError, "all weights are 0"),
        ({"weights": [1, 1]}, ValueError, "shape \\(2,\\), for 3 rows"),
        ({"weights": "abc"}, TypeError, "must be numbers"),
        ({"weights": [[1], [1, 2], []]}, TypeError, "must be numbers"),
        ({"weights": np.ma.array([1, 1, 1], mask=[0, 1, 0])}, ValueError, "mask"),
        ({"lengths": [1, 2.5, 1]}, TypeError, "must be integers"),
        ({"lengths": [1, -2, 1]}, ValueError, "row 1 has -2"),
        ({"lengths": [1, 1, 1], "weights": [1, 1, 1]}, ValueError, "exclude each other"),
        ({"max_tokens": 9}, ValueError, "max_tokens needs lengths"),
        ({"lengths": [1, 10, 1], "max_tokens": 9}, ValueError, "row 1 takes 10 tokens"),
        ({"lengths": [1, 1, 1], "max_tokens": 9, "drop_last": True}, ValueError, "exclude"),
        ({"lengths": [1, 1, 1], "max_tokens": 0}, ValueError, "at least 1"),
        ({"batch_size": None}, TypeError, "pass batch_size, or max_tokens"),
        ({"rows": [1, 2, 3]}, TypeError, "rows"),
        ({"rows": 2**62 + 1}, ValueError, "at most 2\\*\\*62 rows"),
        ({"rows": 10**15, "batch_size": 10**14, "shuffle": True}, tt.TreeError, "Lower batch_size"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=f"^BatchSampler: .*{message}"):
        BatchSampler(**{"rows": 3, "batch_size": 2, **options})


GROUPED = {"lengths": [1, 2, 3], "max_tokens": 6}


@pytest.mark.parametrize(
    ("saved", "other", "key"),
    [
        (GROUPED, {**GROUPED, "lengths": [1, 3, 2]}, "lengths"),
        (GROUPED, {**GROUPED, "max_tokens": 7}, "budget"),
        (GROUPED, {**GROUPED, "padded": False}, "budget"),
        (GROUPED, {**GROUPED, "batch_size": 3}, "budget"),
        (GROUPED, {}, "lengths"),
        ({}, GROUPED, "lengths"),
        ({"weights": [1, 2, 3]}, {"weights": [1, 2, 4]}, "weights"),
        ({"weights": [1, 2, 3]}, {}, "weights"),
    ],
)
def test_a_state_of_another_order_is_refused(saved, other, key):
    common = {"rows": 3, "batch_size": 2, "shuffle": True}
    with pytest.raises(ValueError, match=f"^load_state_dict: the state has {key}="):
        samplers({**common, **other}, state=BatchSampler(**{**common, **saved}).state_dict())


def test_a_state_of_version_1_suits_the_plain_order_only():
    state = json.loads((FIXTURES / "loader_state_v1.json").read_text())["state"]
    with pytest.raises(ValueError, match="lengths"):
        samplers({"rows": 20, "batch_size": 4, "shuffle": True, "lengths": range(20)}, 1, state)


@each_kind
@pytest.mark.parametrize("version", [3, 4])
def test_a_stored_state_still_resumes(kind, version):
    stored = json.loads((FIXTURES / f"loader_state_v{version}.json").read_text())[kind]
    [sampler] = samplers(stored["options"], state=stored["state"])
    [again] = samplers(stored["options"], state=sampler.state_dict())
    for resumed in (pickle.loads(pickle.dumps(sampler)), sampler, again):
        assert [list(resumed), list(resumed)] == stored["epochs_that_follow"]


def test_stored_states_of_several_ranks_and_of_many_rows():
    for stored in json.loads((FIXTURES / "loader_state_v4.json").read_text())["shared"]:
        ranks = samplers(stored["options"], len(stored["next_steps"]), stored["state"])
        assert [list(itertools.islice(rank, 2)) for rank in ranks] == stored["next_steps"]


def test_the_lengths_and_weights_are_read_at_the_call():
    numbers = np.arange(1, 9)
    pair = [BatchSampler(8, 2, lengths=numbers), BatchSampler(8, 2, weights=numbers)]
    expected = list(map(list, pickle.loads(pickle.dumps(pair))))
    numbers[:] = numbers[::-1]
    assert list(map(list, pair)) == expected


def sounds(shape_of):
    return {"sound": tt.Column(torch.ones(shape_of(n)) for n in (900, 100, 800, 200, 300, 100))}


@pytest.mark.parametrize("bands", [(1,), (80,), (2, 3)], ids=str)
def test_the_dimension_that_is_padded_counts(bands):
    data = sounds(lambda n: (*bands, n))
    loader = tt.BatchLoader(data, group_by="sound", max_tokens=1000, pad=0)
    shapes = [(1, *bands, 900), (1, *bands, 800), (3, *bands, 300), (1, *bands, 100)]
    assert [batch["sound"].shape for batch in loader] == shapes


@pytest.mark.parametrize("shape_of", [lambda n: (n // 100, n), lambda n: (1, 900)])
def test_a_budget_needs_one_dimension_to_count(shape_of):
    def loader(pad):
        return tt.BatchLoader(sounds(shape_of), group_by="sound", max_tokens=1000, pad=pad)

    tree_error(lambda: loader(0), "tt.Pad(dim=", path=("sound",))
    batches = [batch["sound"] for batch in loader(tt.Pad(0, dim=(1, 0)))]
    assert max(len(batch) * batch.shape[2] for batch in batches) <= 1000


def test_a_state_that_was_grouped_by_the_first_dimension_goes_on_in_its_order():
    stored = json.loads((FIXTURES / "loader_state_v3_first_dimension.json").read_text())
    data = {**sounds(lambda n: (400, n)), "row": torch.arange(6)}
    loader = tt.BatchLoader(data, group_by="sound", max_tokens=1000, pad=0, shuffle=True)
    loader.load_state_dict(stored["state"])
    assert [batch["row"].tolist() for batch in loader] == stored["rest"]
