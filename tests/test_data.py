import collections
import itertools

import pytest
import torch
import torchnlp.utils
from corpus import Plain
from helpers import seeded, tree_error
from torch.utils.data import BatchSampler, ConcatDataset, Subset, TensorDataset

import treetorch as tt
from treetorch.data import (
    concatenate_data,
    random_batch_input,
    sampler_to_iterator,
    split_list,
    train_test_data_split,
)


class Named(TensorDataset):
    def __init__(self, count):
        super().__init__(torch.arange(count), -torch.arange(count))
        self.names, self.source = [str(n) for n in range(count)], "counted"


@pytest.mark.parametrize(("fraction", "size"), [(0.29, 29), (0, 0), (1, 100), (0.579, 57)])
def test_a_split_keeps_the_class_and_the_rows(fraction, size):
    order = torch.randperm(100, generator=seeded()).tolist()
    expected = [order[:size], order[size:]]
    parts = train_test_data_split(Named(100), fraction, seeded())
    for part, rows in zip(parts, expected, strict=True):
        assert type(part) is Named and part.source == "counted"
        assert (-part.tensors[1]).tolist() == list(map(int, part.names)) == rows
    parts = train_test_data_split(Plain(torch.arange(100), list(range(100))), fraction, seeded())
    assert [part.a.tolist() for part in parts] == [part.b for part in parts] == expected
    for dataset in (list(range(100)), ConcatDataset([range(100)])):
        parts = train_test_data_split(dataset, fraction, seeded())
        assert all(type(part) is Subset for part in parts)
        assert list(map(list, parts)) == expected


def test_no_fraction_suffers_from_rounding():
    for count in (7, 100):
        sizes = [len(train_test_data_split(range(count), n / count)[0]) for n in range(count)]
        assert sizes == list(range(count))


def test_concatenate_data():
    joined = concatenate_data([Named(1), Named(2)])
    assert type(joined) is Named and joined.names == ["0", "0", "1"]
    assert joined.tensors[1].tolist() == [0, 0, -1]
    assert concatenate_data([Plain(torch.ones(1), ["a"])] * 2).b == ["a", "a"]
    x = torch.ones(2)
    tree_error(lambda: concatenate_data([TensorDataset(x), TensorDataset(x, x)]), "2 against 1")
    tree_error(lambda: concatenate_data([{"a": x}, {"b": x}]), "'b'")
    tree_error(lambda: concatenate_data([(x, x[:1]), (x[:1], x)]), "unequal row counts")


@pytest.mark.parametrize("rows", range(1, 13))
def test_random_batches_for_every_size(rows):
    for size in range(1, rows + 1):
        pairs = random_batch_input(TensorDataset(torch.arange(rows)), size, seeded(size))
        stream = []
        for (batch,), ended in itertools.islice(pairs, 4 * rows):
            assert len(set(batch.tolist())) == len(batch) == size
            assert ended == ((len(stream) + size) // rows > len(stream) // rows)
            stream += batch.tolist()
        assert (torch.tensor(stream).view(-1, rows).sort().values == torch.arange(rows)).all()


def test_random_orders_are_uniform():
    pairs = random_batch_input({"x": torch.arange(4)}, 3, seeded())
    stream = torch.cat([batch["x"] for batch, _ in itertools.islice(pairs, 9600)])
    # Epochs start at three different places within a batch.
    for epochs in stream.view(-1, 3, 4).unbind(1):
        counts = collections.Counter(map(tuple, epochs.tolist()))
        chi_squared = sum((count - 100) ** 2 / 100 for count in counts.values())
        assert len(counts) == 24 and chi_squared < 49.7  # p = 0.001 at 23 degrees of freedom


@pytest.mark.parametrize(
    ("count", "ratios", "sizes"),
    [
        (5, (0.6, 0.2, 0.2), [3, 1, 1]),
        (10, (0.7, 0.2, 0.1), [7, 2, 1]),
        (6, [0.25] * 4, [2, 2, 1, 1]),
        (3, (0.5, 0, 0.5, 0), [2, 0, 1, 0]),
        (9, [1 / 3] * 3, [3, 3, 3]),
        (0, (0.5, 0.5), [0, 0]),
    ],
)
def test_split_list(count, ratios, sizes):
    parts = split_list(list(range(count)), ratios)
    assert list(map(len, parts)) == sizes
    assert list(itertools.chain(*parts)) == list(range(count))


def test_agreement_with_torchnlp():
    items = list("abcde")
    assert split_list(items, (0.6, 0.2, 0.2)) == torchnlp.utils.split_list(items, (0.6, 0.2, 0.2))
    for sampler in ([4, 0], BatchSampler(range(5), 2, False), [(1, 2)]):
        expected = list(torchnlp.utils.sampler_to_iterator(items, sampler))
        assert list(sampler_to_iterator(items, sampler)) == expected


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda: train_test_data_split(Named(2), 1.1)),
        (ValueError, lambda: train_test_data_split(Named(2), float("nan"))),
        (TypeError, lambda: train_test_data_split(Named(2), "half")),
        (TypeError, lambda: train_test_data_split(Named(2), 0.5, 42)),
        (TypeError, lambda: train_test_data_split(iter([1]), 0.5)),
        (ValueError, lambda: concatenate_data([])),
        (TypeError, lambda: concatenate_data([Named(1), (torch.ones(1),)])),
        (ValueError, lambda: random_batch_input(Named(2), 3)),
        (ValueError, lambda: random_batch_input(Named(2), 0)),
        (TypeError, lambda: random_batch_input([1, 2], 1)),
        (ValueError, lambda: split_list([1], (1.5, -0.5))),
        (ValueError, lambda: split_list([1], (0.5, 0.4))),
        (TypeError, lambda: sampler_to_iterator(3, [0])),
        (tt.TreeError, lambda: tt.data.TreeDataset({"x": "text"})),
    ],
)
def test_bad_arguments_are_refused_at_the_call(error, call):
    with pytest.raises(error):
        call()
