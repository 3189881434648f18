"""Objects that are no nodes, or that other libraries made: none is left behind or changed."""

import argparse
import builtins
import copy
import functools
import io

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from corpus import Bare
from helpers import assert_equal, tree_error
from tensordict import NonTensorStack, TensorDict, UnbatchedTensor
from torch import nn
from torch_geometric.data import Batch, Data, HeteroData
from transformers import GPT2Config, GPT2LMHeadModel

import treetorch as tt


def graph(requires_grad=False):
    x = torch.ones(3, 2, requires_grad=requires_grad)
    return Data(x=x, edge_index=torch.tensor([[0, 1], [1, 2]]))


def objects(*entries):
    return np.fromiter(entries, object, len(entries))


class MovesOneTensor(Bare):
    def to(self, *args, **kwargs):
        return MovesOneTensor(self.a.to(*args, **kwargs), self.b)


@pytest.mark.parametrize("move", [tt.to, tt.to_])
@pytest.mark.parametrize("options", [{}, {"floating_only": True}])
@pytest.mark.parametrize("make", [graph, lambda: Batch.from_data_list([graph(), graph()])])
def test_a_graph_is_moved_and_cast(move, options, make):
    moved = move({"g": make()}, "meta", torch.float16, **options)["g"]
    assert (moved.x.device.type, moved.x.dtype) == ("meta", torch.float16)
    assert (moved.edge_index.device.type, moved.edge_index.dtype) == ("meta", torch.int64)


def test_no_tensor_is_left_behind_by_an_objects_own_to():
    mixed = HeteroData()
    mixed["paper"].x = torch.ones(2)
    assert tt.to(mixed, "meta", torch.float16)["paper"].x.dtype == torch.float16
    moved = tt.to([MovesOneTensor(torch.ones(1), torch.ones(1))], "meta")[0]
    assert moved.a.is_meta and moved.b.is_meta


def test_detach_changes_a_copy():
    tree = {"g": graph(requires_grad=True), "p": Bare(torch.ones(1, requires_grad=True), 1)}
    detached = tt.detach(tree)
    assert not (detached["g"].x.requires_grad or detached["p"].a.requires_grad)
    assert tree["g"].x.requires_grad and tree["p"].a.requires_grad


@pytest.mark.parametrize("holder", [tt.Column, lambda entries: objects(*entries)])
@pytest.mark.parametrize(
    "batches_of",
    [tt.iter_batches, tt.BatchLoader, functools.partial(tt.iter_batches, copy=False)],
)
def test_a_loader_moves_copies(holder, batches_of):
    data = {
        "g": holder([graph() for _ in range(3)]),
        "p": holder([Bare(torch.ones(1), 1) for _ in range(3)]),
        "y": torch.arange(3),
    }
    for batch in batches_of(data, 2, device="meta"):
        assert all(g.x.is_meta for g in batch["g"]) and all(p.a.is_meta for p in batch["p"])
    assert all(g.x.is_cpu for g in data["g"]) and all(p.a.is_cpu for p in data["p"])


BATCHES_OF = {
    "iter_batches": lambda data: next(tt.iter_batches(data, 2)),
    "BatchLoader": lambda data: next(iter(tt.BatchLoader(data, 2, shuffle=True))),
    "index": lambda data: tt.index(data, [1, 0]),
    "cat": lambda data: tt.cat([data]),
    "all_gather": tt.distributed.all_gather,
    "TreeDataset": lambda data: tt.collate(tt.data.TreeDataset(data).__getitems__([0, 1])),
    "to": lambda data: tt.to(data, copy=True),
}


@pytest.mark.parametrize("batch_of", BATCHES_OF.values(), ids=list(BATCHES_OF))
def test_writing_to_the_entries_of_a_batch_leaves_the_data(batch_of):
    data = {"r": objects(np.zeros(2), np.zeros(2)), "y": torch.arange(2)}
    batch_of(data)["r"][0] += 1
    assert not any(map(np.any, data["r"]))


@pytest.mark.parametrize("name", sorted(set(BATCHES_OF) - {"TreeDataset"}))
def test_so_does_writing_to_the_plain_objects_of_a_column(name):
    data = {"r": tt.Column(Bare(torch.zeros(1), 1) for _ in "ab"), "y": torch.arange(2)}
    BATCHES_OF[name](data)["r"][0].a += 1
    assert not any(entry.a.any() for entry in data["r"])


def test_a_copy_shares_nothing_and_changes_nothing():
    model = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters())
    tree = [np.zeros(1), model, optimizer, graph(), Bare(torch.zeros(1), np.zeros(1))]
    array, twin, twins_optimizer, g, plain = tt.to(tree, torch.float64, copy=True)
    assert not (np.shares_memory(array, tree[0]) or np.shares_memory(plain.b, tree[4].b))
    assert {twin.weight.dtype, g.x.dtype, plain.a.dtype} == {torch.float64}
    assert {model.weight.dtype, tree[3].x.dtype, tree[4].a.dtype} == {torch.float32}
    assert g.edge_index.data_ptr() != tree[3].edge_index.data_ptr()
    assert twins_optimizer.param_groups[0]["params"][0] is twin.weight


@pytest.mark.parametrize("name", [*BATCHES_OF, "detach", "to_numpy"])
def test_a_tensor_that_appears_twice_stays_shared_only_in_conversions(name):
    x = torch.zeros(2)
    result = (BATCHES_OF.get(name) or getattr(tt, name))({"a": x, "b": x})
    result["a"] += 1
    assert bool(result["b"].all()) == (name in ("to", "detach", "to_numpy"))


@pytest.mark.parametrize("move", [tt.to, tt.to_])
def test_tensors_in_a_namespace_and_in_an_object_array_are_moved(move):
    tree = [argparse.Namespace(x=torch.ones(1), name="a"), objects(torch.ones(1), {"k": graph()})]
    namespace, array = move(tree, "meta")
    assert namespace.x.is_meta and array[0].is_meta and array[1]["k"].x.is_meta


@pytest.mark.skipif(not hasattr(builtins, "frozendict"), reason="needs Python 3.15")
def test_a_frozendict_is_a_node():
    moved = tt.to(builtins.frozendict(x=torch.ones(1)), "meta")
    assert type(moved) is builtins.frozendict and moved["x"].is_meta


def test_floating_only_leaves_a_modules_complex_buffer():
    module = nn.Linear(1, 1)
    module.register_buffer("phase", torch.tensor(1 + 2j))
    tt.to(module, torch.float64, floating_only=True)
    assert (module.phase.item(), module.weight.dtype) == (1 + 2j, torch.float64)


def test_a_fused_optimizer_follows_a_change_of_memory_format():
    def train(*, converts):
        torch.manual_seed(0)
        model, x = nn.Conv2d(3, 4, 2), torch.rand(2, 3, 4, 4)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1, fused=True)
        for step in range(4):
            if converts and step == 2:
                tt.to((model, optimizer), memory_format=torch.channels_last)
            optimizer.zero_grad()
            model(x).square().sum().backward()
            optimizer.step()
        return model.weight

    converted = train(converts=True)
    assert converted.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(converted, train(converts=False))


@attrs.define
class Totalled:
    x: torch.Tensor

    @functools.cached_property
    def total(self):
        return int(self.x.sum())


def test_a_cached_property_of_an_attrs_class_is_computed_anew():
    data = Totalled(torch.arange(4))
    assert data.total == 6
    assert (tt.index(data, [1]).total, tt.cat([data, data]).total, data.total) == (1, 12, 6)


@pytest.fixture(scope="module")
def gpt2():
    sizes = {"vocab_size": 8, "n_embd": 8, "n_layer": 2, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)).eval()


def test_gpt2s_default_output_is_detached_with_its_cache(gpt2):
    output = gpt2(torch.tensor([[1, 2, 3]]))
    assert not any(x.requires_grad for x in tt.utils.get_tensors(tt.detach(output)))
    assert output[1].layers[0].keys.requires_grad


@torch.no_grad()
def test_the_advice_for_joining_it_gives_a_cache_that_generates_on(gpt2):
    ids = torch.tensor([[1, 2, 3], [4, 5, 6]])
    outputs = [gpt2(row[None, :2]) for row in ids]
    key, cache = list(outputs[0].items())[1]  # its name depends on the release
    classes = [type(cache), type(cache.layers[0])]
    advice = " and ".join(f"tt.register({cls.__name__})" for cls in classes)
    tree_error(lambda: tt.cat(outputs), advice, path=(key,))
    try:
        for cls in classes:
            tt.register(cls)
        joined = tt.cat(outputs)
    finally:
        for cls in classes:
            tt.unregister(cls)
    following = gpt2(ids[:, 2:], **{key: joined[key]})
    torch.testing.assert_close(following.logits, gpt2(ids).logits[:, 2:])


def test_an_unbatched_tensor_has_no_rows():
    data = TensorDict({"x": torch.arange(3), "u": UnbatchedTensor(torch.arange(3.0))}, [3])
    for result in (tt.index(data, [0]), tt.cat([data, data]), next(tt.iter_batches(data, 2))):
        assert result["u"].tolist() == data[:1]["u"].tolist() == [0, 1, 2]
    assert tt.to(data, torch.float64)["u"].dtype == torch.float64


def test_a_locked_tensordict_stays_locked():
    data = TensorDict({"x": torch.ones(2), "inner": {"y": torch.ones(2)}}, [2]).lock_()
    assert tt.to_(data, torch.float64) is data and data["inner", "y"].dtype == torch.float64
    assert data.is_locked and data["inner"].is_locked


def test_the_text_of_a_tensordict_is_padded_with_its_tensors():
    def episode(names):
        entries = {"x": torch.ones(len(names)), "name": NonTensorStack(*names)}
        return TensorDict(entries, [len(names)])

    episodes = [episode("ab"), episode("c")]
    for padded in (tt.collate(episodes, pad=0), tt.stack(episodes, pad=0)):
        assert padded["x"].tolist() == [[1, 1], [1, 0]]
        assert padded.get("name").tolist() == [["a", "b"], ["c", None]]


@pytest.mark.parametrize("column", [pd.Series([5, 6, 7], [2, 1, 0]), pa.array([5, 6, 7])])
def test_a_column_of_a_table_is_refused_with_advice_that_works(column):
    tree = {"x": torch.arange(3), "c": column}
    error = tree_error(lambda: tt.iter_batches(tree, 2), "np.asarray", path=("c",))
    assert f"tt.register({type(column).__name__})" not in str(error)
    with pytest.raises(TypeError, match="np.asarray"):
        tt.register(type(column))
    batches = tt.iter_batches({**tree, "c": np.asarray(column)}, 2)
    assert [batch["c"].tolist() for batch in batches] == [[5, 6], [7]]


@pytest.mark.parametrize(
    "table", [pd.DataFrame({"a": [1, 2]}), pd.Series([1, 2], [5, 6]), pa.table({"a": [1, 2]})]
)
def test_a_table_is_not_split_as_a_dataset(table):
    with pytest.raises(TypeError, match="train_test_data_split: "):
        tt.data.train_test_data_split(table, 0.5)


@pytest.mark.filterwarnings("ignore:.*(beta state|prototype stage|invariant checks)")
@pytest.mark.parametrize("batches_of", [tt.iter_batches, tt.BatchLoader])
def test_layouts_without_rows_are_refused_with_advice_that_works(batches_of):
    compressed = torch.eye(3).to_sparse_csr()
    tree_error(lambda: batches_of({"x": compressed}, 2), "to_sparse()", path=("x",))
    assert_equal(tt.cat(batches_of(compressed.to_sparse(), 2)).to_dense(), torch.eye(3))
    nested = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])
    tree_error(lambda: batches_of({"x": nested}, 2), "tt.Column(x.unbind())", path=("x",))
    [batch] = batches_of({"x": tt.Column(nested.unbind()), "y": torch.arange(2)}, 2)
    assert [len(row) for row in batch["x"]] == [1, 2]


def test_a_saved_batch_loads_with_the_defaults_of_torch():
    batch, file = tt.collate([{"x": 1, "name": "a", "tags": None}]), io.BytesIO()
    torch.save(batch, file)
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert loaded == batch and type(loaded["name"]) is type(copy.copy(batch["name"])) is tt.Column


def test_an_object_array_is_a_list_of_samples():
    samples = objects({"x": 1, "name": "a"}, {"x": 2, "name": "b"})
    assert_equal(tt.collate(samples)["x"], torch.tensor([1, 2]))
    assert tt.collate(samples)["name"] == ["a", "b"]
