"""What the package assumes of torch's private names, and what it must not import."""

import collections
import contextlib
import ctypes
import dataclasses
import re
import sys

import pytest
import torch
import torch.distributed as dist
from helpers import ROOT, group_of_one_rank, needs_tracing, run_python
from torch.fx import _pytree as fx_pytree
from torch.utils import _pytree
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import treetorch as tt
from treetorch._collate.rules import added_to_torch_map
from treetorch._tree import torch_private


def test_no_other_file_uses_a_private_name_of_torch():
    private = re.compile(r"\btorch(\.\w+)*\._[a-z]|from torch\S* import .*\b_[a-z]")
    users = [p.name for p in (ROOT / "treetorch").rglob("*.py") if private.search(p.read_text())]
    assert users == ["torch_private.py"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has loaded torch")
def test_the_main_job_runs_without_each_name_in_turn():
    names = torch_private.LOOKED_UP
    assert len(names) > 30 and all(torch_private.find(name) is not None for name in [*names])
    cases = [*dict.fromkeys(names), " ".join(names), "version"]
    assert run_python(ROOT / "tests" / "renamed.py", *cases).splitlines() == cases


def test_a_feature_that_needs_a_missing_name_says_so(monkeypatch):
    for name in ("_HAS_APPLY", "_how_view_was_made", "_assert_async", "_store_of_group"):
        monkeypatch.setattr(torch_private, name, None)
    module = torch.nn.ParameterList([torch.ones(1), torch.ones(1) * 1j])
    data = {"x": torch.zeros(2), "y": torch.zeros(2)}
    for call in (
        lambda: tt.to(module, torch.float64, floating_only=True),
        lambda: tt.assign_(data, 0, {"x": 1.0, "y": torch.ones((), requires_grad=True)}),
        lambda: torch_private.assert_later(torch.tensor(True), "message"),
        lambda: torch_private.group_store(object()),
        lambda: torch_private._while_tracing(object()),
    ):
        with pytest.raises((RuntimeError, tt.TreeError), match="lacks. Upgrade treetorch, or"):
            call()
    assert module[0].dtype == torch.float32 and not data["x"].any()


def test_a_state_is_refused_where_the_workers_do_not_show_their_lead(monkeypatch):
    renamed = property(lambda self: self.renamed, lambda self, n: setattr(self, "renamed", n))
    iterator = torch.utils.data.dataloader._MultiProcessingDataLoaderIter
    monkeypatch.setattr(iterator, "_prefetch_factor", renamed, raising=False)
    sampler = tt.data.BatchSampler(20, 2)
    batches = iter(DataLoader(range(20), batch_sampler=sampler, num_workers=1))
    assert next(batches).tolist() == [0, 1]
    with pytest.raises(ValueError, match="an unknown DataLoader"):
        sampler.state_dict()
    assert torch.cat(list(batches)).tolist() == list(range(2, 20))


def test_the_constant_mark_is_the_one_that_torch_sets():
    ours = torch_private.constant_when_compiled(lambda: 1)
    assert vars(ours) == vars(torch.compiler.assume_constant_result(lambda: 1))


def test_a_write_changes_the_version():
    tensor = torch.ones(1)
    assert torch_private.version_of(tensor) != torch_private.version_of(tensor.add_(1))
    with torch.inference_mode():
        assert torch_private.version_of(torch.ones(1)) is None


def test_new_shared_storage():
    storage = torch_private.new_shared_storage(128)
    assert storage.is_shared() and storage.nbytes() == 128


def test_all_true_can_be_read_under_vmap():
    found = []
    for flags in ([[True], [True]], [[True], [False]]):
        torch.vmap(lambda x: found.append(bool(torch_private.all_true(x))) or x)(
            torch.tensor(flags)
        )
    assert found == [True, False]


def test_assert_later():
    torch_private.assert_later(torch.tensor(True), "message")
    with pytest.raises(RuntimeError, match="message"):
        torch_private.assert_later(torch.tensor(False), "message")


@needs_tracing
@pytest.mark.parametrize("fullgraph", [True, False])
def test_what_is_asked_of_dynamo(fullgraph):
    is_one_graph = torch_private.constant_when_compiled(
        lambda: torch_private.is_tracing_one_graph()
    )

    def probe(queue):
        return queue[0] + 1, is_one_graph(), torch_private.attribute_as_given(queue, "maxlen", None)

    torch.compiler.reset()
    step = torch.compile(probe, fullgraph=fullgraph, backend="eager")
    assert step(collections.deque([torch.ones(1)], 3))[1:] == (fullgraph, (3, ()))


is_probed = pytest.mark.skipif(not torch_private._MAY_PROBE, reason="this torch is not probed")


@is_probed
def test_the_dispatch_keys_are_found():
    found = torch_private.find_dispatch_keys()

    def keys_of(tensor):
        impl = ctypes.c_uint64.from_address(id(tensor) + found.impl_offset).value
        return ctypes.c_uint64.from_address(impl + found.keys_offset).value

    for tensor in (torch.ones(2)[1:], torch.ones(1, device="meta"), torch.ones(1).to_sparse()):
        assert keys_of(tensor) == torch._C._dispatch_keys(tensor).raw_repr()
    assert keys_of(torch.arange(2)) == found.plain
    with torch.inference_mode():
        assert keys_of(torch.arange(2)) == found.plain_inference != found.plain


@is_probed
def test_the_words_of_a_storage_are_found():
    tensor = torch.ones(3)
    words = torch_private.storage_words(tensor.untyped_storage())
    for change in (torch.Tensor.neg_, lambda x: x.resize_(99), torch.Tensor.share_memory_):
        change(tensor)
        found = [ctypes.c_uint64.from_address(word).value for word in words]
        assert found == [tensor.data_ptr(), tensor.nbytes]


def test_empty_strided_cpu():
    tensor = torch_private.empty_strided_cpu((2, 3), (3, 1), torch.int8)
    assert (tensor.shape, tensor.stride(), tensor.dtype) == ((2, 3), (3, 1), torch.int8)
    assert tensor.is_cpu and tensor.resize_(100).numel() == 100


def test_increment_versions():
    tensors = [torch.ones(1), torch.ones(1)]
    torch_private.increment_versions(tensors)
    assert [tensor._version for tensor in tensors] == [1, 1]


def test_module_converter():
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(1))
    weight = module[0].weight
    torch_private.module_converter(module)(torch.Tensor.double)
    assert module[0].weight is weight
    assert {x.dtype for x in module.state_dict().values()} == {torch.float64}


def test_autograd_allows_writing_where_torch_does():
    leaf = torch.ones(2, 2, requires_grad=True)
    with torch.no_grad():
        made_without_grad = (leaf * 1)[0]
    targets = [leaf, leaf[0], leaf * 1, (leaf * 1)[0], (leaf * 1).unbind()[0], made_without_grad]
    for target in [*targets, torch.ones(2, 2)[0], torch.ones(2, 2).split(1)[0]]:
        is_allowed = torch_private.autograd_allows_writing(target)
        with contextlib.nullcontext() if is_allowed else pytest.raises(RuntimeError):
            target[0] = torch.ones((), requires_grad=True)


def test_nothing_intercepts_by_default():
    assert not any(is_active() for is_active in torch_private.INTERCEPTORS)
    assert torch_private.forward_ad_level() == -1
    with torch.autograd.forward_ad.dual_level():
        assert torch_private.forward_ad_level() == 0


def test_the_functions_of_default_collate(monkeypatch):
    monkeypatch.setitem(torch_private.COLLATE_FUNCTIONS, range, lambda x, collate_fn_map: len(x))
    assert torch.utils.data.default_collate([range(1)] * 3) == 3
    assert added_to_torch_map() == [range]


def test_keys():
    assert torch_private.pytree.GetAttrKey("a").name == "a"
    assert torch_private.pytree.MappingKey("a").key == "a"
    assert torch_private.pytree.SequenceKey(1).idx == 1


def test_a_node_is_added_and_removed_without_a_trace():
    class Box:
        pass

    def registries():
        modules = (_pytree, fx_pytree)
        return [dict(x) for module in modules for x in vars(module).values() if type(x) is dict]

    before = registries()
    torch_private.add_pytree_node(Box, lambda _: ([1], 2), print, serialized_type_name="Box")
    record = torch_private.pytree_node(Box)
    assert (record.flatten_fn(Box()), record.unflatten_fn) == (([1], 2), print)
    assert record.flatten_with_keys_fn is None
    assert not torch_private.is_from_register_dataclass(record)
    torch_private.add_flatten_by_spec(Box, lambda _, spec: [spec.context])
    assert fx_pytree.tree_flatten_spec(Box(), _pytree.tree_structure(Box())) == [2]
    torch_private.remove_pytree_node(Box)
    assert registries() == before


def test_the_context_of_register_dataclass():
    cls = dataclasses.make_dataclass("Pinned", ["a", "b"])
    torch.export.register_dataclass(cls)
    record = torch_private.pytree_node(cls)
    assert torch_private.is_from_register_dataclass(record)
    assert record.flatten_fn(cls(1, None)) == ([1], [["a"], ["b"]])


@pytest.mark.slow
def test_the_package_imports_neither_dynamo_nor_an_optional_library():
    script = """
import sys, torch, treetorch as tt
tt.cat(tt.iter_batches(tt.tree.map(torch.neg, tt.to({"x": torch.ones(2)}, "cpu")), 1))
optional = "attr pydantic lightning accelerate torchdata torch_geometric pandas pyarrow".split()
print(*{"torch._dynamo", "tensordict", "transformers", *optional} & set(sys.modules))
"""
    assert run_python("-c", script).split() == []


@pytest.mark.parametrize("cls", [DataLoader, StatefulDataLoader])
def test_what_an_iterator_of_a_data_loader_shows(cls):
    assert torch_private.read_ahead_of(iter(cls(range(4)))) == (0, True)
    batches = iter(cls(range(4), num_workers=2, prefetch_factor=3))
    assert torch_private.read_ahead_of(batches) == (6, True)
    assert torch_private.has_batches_under_way(batches)
    before, _, after = (
        torch_private.has_reached_its_end(batches),
        list(batches),
        torch_private.has_reached_its_end(batches),
    )
    assert (before, after) == ((None, None) if cls is DataLoader else (False, True))


def test_a_subclass_of_that_iterator_shows_the_same():
    class Mine(torch.utils.data.dataloader._MultiProcessingDataLoaderIter):
        pass

    batches = Mine(DataLoader(range(4), num_workers=1))
    assert torch_private.read_ahead_of(batches) == (2, True) and len(list(batches)) == 4


def test_a_groups_store_is_found_without_the_public_call(monkeypatch, tmp_path):
    with group_of_one_rank(tmp_path, "gloo"):
        torch_private.group_store(dist.group.WORLD).set("key", "value")
        monkeypatch.delattr(dist.ProcessGroup, "get_group_store", raising=False)
        assert torch_private.group_store(dist.group.WORLD).get("key") == b"value"
