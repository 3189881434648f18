"""The order of `Parquet`: what each rank gets and decodes, and how a run resumes."""

import itertools
import json
import weakref

import numpy as np
import pyarrow.parquet as pq
import pytest
import stored
import torch
from helpers import FIXTURES, tree_error
from hypothesis import given
from hypothesis import strategies as st
from parquet_files import GROUP, ROWS, SIZES, decoding, table_of, write_folder
from twins import assert_identical

import treetorch as tt
from treetorch._tables import row_groups
from treetorch.data import Packs, Parquet, Shards, Subset, Windows

WHOLE = tt.from_table(table_of(range(ROWS)))
FIRSTS = [sum(SIZES[:file]) + n for file, size in enumerate(SIZES) for n in range(0, size, GROUP)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("data"))


def loaders(folder, world_size, size=8, buffer=60, wrap=lambda view: view, **options):
    options = {"shuffle": True, "world_size": world_size, **options}
    views = [wrap(Parquet(folder, shuffle_buffer=buffer)) for _ in range(world_size)]
    return [tt.BatchLoader(view, size, rank=rank, **options) for rank, view in enumerate(views)]


def numbers(batches):
    return [batch["n"].tolist() for batch in batches]


def flat(lists):
    return list(itertools.chain.from_iterable(lists))


def groups_of(rows):
    return {FIRSTS[n] for n in np.searchsorted(FIRSTS, rows, "right") - 1}


@pytest.mark.parametrize("world_size", [1, 2, 3, 7])
@pytest.mark.parametrize("buffer", [1, 60, 10**5])
@pytest.mark.parametrize("shuffle", [True, False])
def test_each_rank_decodes_its_own_row_groups_once(folder, world_size, buffer, shuffle):
    shares, total = [], 0
    for loader in loaders(folder, world_size, buffer=buffer, shuffle=shuffle):
        with decoding() as decoded:
            shares.append(numbers(loader))
        assert sorted(key[0] for key in decoded.elements()) == sorted(groups_of(flat(shares[-1])))
        assert len(shares[-1]) == len(loader) == len(shares[0])
        total += decoded.total()
    assert total < len(FIRSTS) + world_size
    rows = flat(map(flat, shares))
    assert sorted(rows) == list(range(ROWS)) and (rows == sorted(rows)) != shuffle


def test_rows_are_shuffled_within_the_buffer_and_groups_everywhere(folder):
    [loader] = loaders(folder, 1, buffer=100)
    epochs = [flat(numbers(loader)) for _ in range(30)]
    assert len({rows[0] // 100 for rows in epochs}) == 5 and len(set(map(tuple, epochs))) == 30
    for rows in epochs:
        assert 5 <= len(groups_of(rows[:90])) <= 8
        assert np.mean(np.abs(np.diff(rows)) == 1) < 0.06


def test_few_row_groups_are_in_memory_at_once(folder, monkeypatch):
    held, decode = [], row_groups._RowGroups.decode

    def watched(store, *arguments):
        held.append(sum(rows.count for rows in store._cache.held.values()))
        return decode(store, *arguments)

    monkeypatch.setattr(row_groups._RowGroups, "decode", watched)
    files = [Parquet(file, shuffle_buffer=40) for file in sorted(folder.iterdir())]
    for view in Parquet(folder, shuffle_buffer=40), Shards(files):
        assert sorted(flat(numbers(tt.BatchLoader(view, 8, shuffle=True)))) == list(range(ROWS))
        tt.index(view, torch.randperm(ROWS))
    assert 40 <= max(held) <= 120


@pytest.mark.parametrize("wrap", [lambda view: view, lambda view: Packs(view, 16)])
def test_its_memory_is_freed_without_the_collector(folder, wrap):
    view = Parquet(folder)
    list(tt.BatchLoader(wrap(view), 8, shuffle=True, pad=0))
    cache = weakref.ref(view._rows.store._cache)
    del view
    assert cache() is None


@pytest.mark.parametrize("world_size", [1, 3])
@pytest.mark.parametrize("steps", [2, 11, 20])
def test_a_run_resumes_exactly_without_decoding_what_was_done(folder, world_size, steps):
    states = []
    for loader, resumed in zip(*[loaders(folder, world_size) for _ in range(2)], strict=True):
        loader.set_epoch(3)
        batches = iter(loader)
        list(itertools.islice(batches, steps))
        states.append(json.loads(json.dumps(loader.state_dict())))
        resumed.load_state_dict(states[0])
        with decoding() as decoded:
            rest = numbers(resumed)
        assert rest == numbers(batches) and states[-1] == states[0]
        assert sorted(key[0] for key in decoded.elements()) == sorted(groups_of(flat(rest)))
        assert numbers(resumed) == numbers(loader)


@given(
    st.lists(
        st.tuples(st.integers(1, 6), st.integers(2, 30), st.integers(2, 5)), min_size=2, max_size=4
    ),
    st.booleans(),
)
def test_on_other_world_sizes_no_row_is_skipped_or_repeated(folder, runs, shuffle):
    state, rows = None, []
    for number, (world_size, size, steps) in enumerate(runs, 1):
        for loader in loaders(folder, world_size, size, shuffle=shuffle, uneven="exact"):
            if state:
                loader.load_state_dict(state)
            is_last = (
                number == len(runs)
                or (state or {}).get("position", 0) + world_size * size * steps >= ROWS
            )
            with decoding() as decoded:
                batches = iter(loader)
                own = flat(numbers(itertools.islice(batches, None if is_last else steps)))
            assert not is_last or {key[0] for key in decoded} == groups_of(own)
            rows += own
        if is_last:
            break
        state = loader.state_dict()
    assert sorted(rows) == list(range(ROWS))


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"uneven": "pad"}, 504),
        ({"uneven": "drop"}, 497),
        ({"drop_last": True}, 448),
        ({"size": 71}, 500),
    ],
)
def test_every_rank_takes_as_many_steps(folder, options, count):
    shares = list(map(numbers, loaders(folder, 7, **options)))
    rows = flat(map(flat, shares))
    assert (len(set(map(len, shares))), len(rows), len(set(rows))) == (1, count, min(count, ROWS))


def test_a_look_changes_nothing_and_collect_restores_the_order(folder):
    [loader] = loaders(folder, 1)
    first, batches = next(iter(loader)), list(loader)
    assert_identical(first, batches[0])
    tt.tree.assert_close(loader.collect(batches), WHOLE)


def test_a_state_with_edited_splits_is_refused(folder):
    [loader] = loaders(folder, 1)
    for splits in [], [[4, 2]], [[0, 2], [0, 3]], [[0, 0]]:
        with pytest.raises(ValueError, match="splits"):
            loader.load_state_dict({**loader.state_dict(), "position": 16, "splits": splits})


VIEWS = {
    "a mask": lambda data: Subset(data, WHOLE["n"] % 5 == 1),
    "a slice": lambda data: Subset(data, slice(33, 470, 2)),
    "backwards": lambda data: Subset(data, slice(None, None, -1)),
    "windows": lambda data: Windows(data, 3, stride=2, groups=WHOLE["n"] // 45),
    "shards": lambda data: Shards([Subset(data, slice(300, None)), tt.index(WHOLE, slice(9))]),
}


@pytest.mark.parametrize("wrap", VIEWS.values(), ids=VIEWS)
def test_a_view_of_it_is_local_too(folder, wrap):
    view, expected = wrap(Parquet(folder, shuffle_buffer=60)), wrap(WHOLE)
    tt.tree.assert_close(
        list(tt.iter_batches(view, 16, pad=0)), list(tt.iter_batches(expected, 16, pad=0))
    )
    with decoding() as decoded:
        rows = flat(flat(map(numbers, loaders(folder, 2, wrap=wrap))))
    assert sorted(rows) == sorted(tt.index(expected, slice(None))["n"].tolist()) != rows
    assert decoded.total() <= len(FIRSTS) * (2 if wrap is VIEWS["windows"] else 1) + 1


@pytest.mark.parametrize("options", [{}, {"fit": "cut"}, {"long": "split"}, {"long": "truncate"}])
def test_packs_are_made_within_each_row_group(folder, options):
    length = 5 if "long" in options else 16
    with decoding() as decoded:
        packs = Packs(Parquet(folder, shuffle_buffer=60), length, **options)
    assert decoded == {(first, "ids"): 1 for first in FIRSTS}
    groups = [tt.index(WHOLE, slice(*span)) for span in itertools.pairwise([*FIRSTS, ROWS])]
    expected = Shards([Packs(group, length, **options) for group in groups])
    for idx in slice(None), [len(packs) - 1, 3, 40, 2], slice(0):
        tt.tree.assert_close(tt.index(packs, idx), tt.index(expected, idx))
    ranks = loaders(folder, 3, 4, wrap=lambda view: Packs(view, length, **options))
    with decoding() as decoded:
        found = tt.cat(flat(ranks)).data["ids"]
    assert sorted(found.tolist()) == sorted(tt.index(expected, slice(None)).data["ids"].tolist())
    assert decoded.total() < len(FIRSTS) + 3


def test_a_loader_of_padded_packs_decodes_nothing_when_it_is_built(folder):
    packs = Packs(Parquet(folder), 16)
    with decoding() as decoded:
        loader = tt.BatchLoader(packs, 2, pad=0)
    assert not decoded and next(iter(loader)).data["n"].ndim == 2


def test_a_long_document_is_named_by_its_row(folder):
    with pytest.raises(ValueError, match="row 201 has 7 tokens"):
        Packs(Subset(Parquet(folder), [0, 1, 7] * 67 + [300, 496]), 6)


def test_a_row_that_cannot_be_padded_is_refused_in_its_batch(folder):
    loader = tt.BatchLoader(Parquet(folder), 2, pad=tt.Pad(0, length=6))
    tree_error(lambda: list(loader), "too long", path=("ids",))


@pytest.mark.parametrize("wrap", [lambda view: view, lambda view: Packs(view, 16)])
def test_a_large_row_group_is_decoded_in_parts(tmp_path, monkeypatch, wrap):
    write_folder(tmp_path, [330, 170], group=1000)
    sizes, iter_batches = [], pq.ParquetFile.iter_batches

    def in_short_batches(file, size, *arguments):
        for batch in iter_batches(file, size // 3, *arguments):
            sizes.append(len(batch))
            yield batch

    monkeypatch.setattr(row_groups, "_LARGE_GROUP", 100)
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", in_short_batches)
    view = wrap(Parquet(tmp_path, shuffle_buffer=50))
    sizes.clear()
    batches = [getattr(batch, "data", batch) for batch in tt.BatchLoader(view, 4, shuffle=True)]
    assert sorted(tt.tree.leaves(tt.cat(batches)["n"])[0].tolist()) == list(range(ROWS))
    assert sum(sizes) == ROWS and max(sizes) <= 50
    rows = [400, 3, 329, 200, 499]
    for row in rows:
        assert tt.index(Parquet(tmp_path, shuffle_buffer=50), row)["text"] == f"row {row}"


@pytest.mark.parametrize("name", stored.VIEWS_OF_FILES)
def test_a_stored_state_still_resumes(name):
    expected = json.loads((FIXTURES / "loader_state_v6.json").read_text())[name]
    assert stored.rest_of_files(name, expected["state"]) == expected["ranks"]
