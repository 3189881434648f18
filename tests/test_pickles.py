"""The pickles of every release load, and work."""

import collections
import pickle

import numpy as np
import optree
import pytest
import stored
import torch
from corpus import Bare, Pair
from helpers import FIXTURES, assert_equal, run_python
from stored import PICKLABLE, A, B
from torch.utils import _pytree
from torch.utils.data import DataLoader

import treetorch as tt

# torch warns about a class of its own that it pickled.
pytestmark = pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning")


@pytest.fixture(scope="module", params=["v1", "v2", "v3", "v4", "v5", "v6", "v7", "now"])
def loaded(request):
    if request.param == "now":
        return pickle.loads(pickle.dumps(stored.everything()))
    if torch.__version__ < "2.13":
        pytest.skip("the fixtures hold objects of torch 2.13, which an older torch cannot load")
    return pickle.loads((FIXTURES / f"pickles_{request.param}.pickle").read_bytes())


def test_columns_paths_and_errors(loaded):
    assert type(loaded["column"]) is tt.Column and loaded["column"] == ["a", 1]
    assert str(loaded["path"]) == "['k'].a"
    assert type(loaded["error"]) is tt.TreeError and str(loaded["error"].path) == "[0].b"
    assert str(loaded["error"]).startswith("cat: input 1 differs")
    assert isinstance(loaded["index error"], IndexError) and loaded["index error"].path == ("x",)


def test_structures(loaded):
    for kind in PICKLABLE:
        treedef = loaded["structures"][kind.name]
        leaves, own = tt.tree.flatten(kind.make(A, B))
        kind.check(tt.tree.unflatten(treedef, leaves), A, B)
        assert (treedef, hash(treedef)) == (own, hash(own))
    assert tt.tree.unflatten(loaded["leaf structure"], [7]) == 7
    assert tt.tree.unflatten(loaded["set structure"], [3, 4]) == [{3}, collections.deque([4])]
    named = tt.tree.unflatten(loaded["column structure"], tt.tree.leaves(stored.named_rows()))
    assert named.get("name").tolist() == ["a", "b"]


def test_the_structures_of_torch_and_optree(loaded):
    assert vars(_pytree.tree_unflatten([7], loaded["torch structure"])) == {"a": 7, "b": "text"}
    assert vars(optree.tree_unflatten(loaded["optree structure"], [7, 8])) == {"a": 7, "b": 8}


def test_datasets(loaded):
    for kind in PICKLABLE:
        loader = DataLoader(loaded["datasets"][kind.name], 4, collate_fn=tt.collate)
        kind.check(list(loader)[1], A[4:], B[4:])
    tt.tree.assert_close(loaded["dataset"][1:3], tt.index(stored.rows(), slice(1, 3)))
    assert loaded["dataset of a TensorDict"][1]["name"] == "b"


def test_a_loader_goes_on(loaded):
    again = pickle.loads(pickle.dumps(loaded["loader"]))
    expected = stored.loader_in_its_second_epoch()
    assert again.state_dict() == expected.state_dict()
    tt.tree.assert_close(list(again), list(expected))


def test_public_names(loaded):
    modules = {module.__name__: module for module in stored.MODULES}
    for (module, name), value in loaded["public"].items():
        assert value is getattr(modules[module], name)
    assert_equal(loaded["collate_fn"]([np.ones(1), np.ones(0)]), torch.tensor([[1], [0]]).double())


def test_pads_and_warnings(loaded):
    if "pad" not in loaded:
        pytest.skip("they came with version 4")
    assert tt.collate([[5]], pad=loaded["pad"]).tolist() == [[-1, 5]]
    if "warning" in loaded:  # up to version 6
        assert isinstance(loaded["warning"], UserWarning)
        assert (str(loaded["warning"]), loaded["warning"].path) == ("text", ("a", 0))


def test_a_device_and_a_later_dimension(loaded):
    if "loader of sounds" not in loaded:
        pytest.skip("they came with version 7")
    assert tt.tree.unflatten(loaded["structure of an empty TensorDict"], []).device.type == "meta"
    tt.tree.assert_close(list(loaded["loader of sounds"]), list(stored.loader_of_sounds()))


def test_ragged_rows_shards_and_orders(loaded):
    if "ragged" not in loaded:
        pytest.skip("they came with version 5")
    tt.tree.assert_close(loaded["ragged"], stored.ragged())
    tt.tree.assert_close(tt.tree.unflatten(loaded["ragged structure"], [B]), stored.ragged())
    tt.tree.assert_close(tt.index(loaded["shards"], [5, 3]), tt.index(stored.shards(), [5, 3]))
    again = pickle.loads(pickle.dumps(loaded["orders"]))
    for order, expected in zip(again, stored.orders_under_way(), strict=True):
        assert order.state_dict() == expected.state_dict()
        tt.tree.assert_close(list(order), list(expected))


@pytest.mark.slow
def test_an_old_name_loads_before_the_package_is_imported():
    script = "import pickle; print(pickle.loads(b'ctreetorch._ops.join\\ncat\\n.').__name__)"
    assert run_python("-c", script) == "cat\n"


def test_a_structure_whose_class_is_no_longer_a_node():
    tt.register(Bare)
    try:
        saved = pickle.dumps(tt.tree.structure(Pair(Bare(1, 2), 3)))
    finally:
        tt.unregister(Bare)
    with pytest.raises(pickle.UnpicklingError, match="Bare was a node"):
        pickle.loads(saved)
