"""The pickles of every release load, and work."""

import collections
import copy
import io
import pickle
import sys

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


@pytest.fixture(scope="module")
def among_the_fixtures():
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(FIXTURES)
        yield


@pytest.fixture(scope="module", params=[*(f"v{n}" for n in range(1, 13)), "now"])
def loaded(request, among_the_fixtures):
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
    assert loaded["column structure"] == tt.tree.structure(stored.named_rows())


def test_the_structures_of_torch_and_optree(loaded):
    assert vars(_pytree.tree_unflatten([7], loaded["torch structure"])) == {"a": 7, "b": "text"}
    assert vars(optree.tree_unflatten(loaded["optree structure"], [7, 8])) == {"a": 7, "b": 8}


def test_datasets(loaded):
    for kind in PICKLABLE:
        loader = DataLoader(loaded["datasets"][kind.name], 4, collate_fn=tt.collate)
        kind.check(list(loader)[1], A[4:], B[4:])
    tt.tree.assert_close(loaded["dataset"][1:3], tt.index(stored.rows(), slice(1, 3)))
    assert loaded["dataset of a TensorDict"][1]["name"] == "b"


def test_tables(loaded):
    if "tables" not in loaded:  # they came with version 12
        pytest.skip("not in this version")
    (tree, view, loader), expected = loaded["tables"], stored.tables()
    assert tree == expected[0] and type(tree["m"][0][0]) is tt.data.KeyValue
    tt.tree.assert_close(tt.index(view, [1, 0]), tt.index(expected[1], [1, 0]))
    assert loader.state_dict() == expected[2].state_dict()
    tt.tree.assert_close(list(loader), list(expected[2]))


def is_of_torchs_shuffle(loaded):
    return "bound method" not in loaded  # that came with version 8, as did the computed order


def place_of(loader):
    return loader.epoch, loader.state_dict()["position"]


def test_a_loader_goes_on(loaded):
    again = pickle.loads(pickle.dumps(loaded["loader"]))
    if is_of_torchs_shuffle(loaded):
        assert place_of(again) == (1, 2)
        assert ["".join(tt.cat(again)["name"]) for _ in range(2)] == ["acdbef", "feabcd"]
        return
    expected = stored.loader_in_its_second_epoch()
    assert again.state_dict() == expected.state_dict() and place_of(again) == (1, 4)
    tt.tree.assert_close(list(again), list(expected))


class Names(pickle.Unpickler):
    """Notes what a pickle asks of treetorch."""

    def find_class(self, module, name):
        if module.startswith("treetorch"):
            self.found.add((module, name))
        return super().find_class(module, name)


def test_a_new_pickle_names_only_public_things(loaded):
    public = [value for (_, name), value in loaded["public"].items() if name != "AmbiguityWarning"]
    reader = Names(io.BytesIO(pickle.dumps({**loaded, "warning": None, "public": public})))
    reader.found = set()
    reader.load()
    assert len(reader.found) > 50
    for module, name in reader.found:
        assert sys.modules[module] in stored.MODULES and "._" not in name
        assert name.partition(".")[0] in sys.modules[module].__all__


class Scaled(tt.data.TreeDataset):
    def __init__(self, tree, factor):
        super().__init__(tree)
        self.factor = factor

    def __getitem__(self, idx):
        return super().__getitem__(idx) * self.factor


class WithoutItsFile(Scaled):
    def __getstate__(self):
        return {**vars(self), "file": None}


class Tagged(tt.BatchLoader):
    def __getstate__(self):
        return {**vars(self), "tag": 1}


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_subclass_keeps_its_attributes(clone):
    for cls in (Scaled, WithoutItsFile):
        assert clone(cls(tt.data.Shards([B, B]), 3))[7] == 3
    loader = Tagged(B, 2, shuffle=True)
    assert_equal(list(clone(loader)), list(loader))


def test_a_subclass_that_version_8_pickled_with_its_rows():
    # That version named this private function, where a `__getstate__` gave all attributes.
    module, rows = b"ctreetorch._rows.pickling\nrestored_rows\n", tt.data.Shards([B, B])._rows
    restored = pickle.loads(module + b".")(rows.stored())
    assert restored.count == 12


def test_shards_of_jagged_tensors_stay_jagged():
    jagged = stored.ragged().to_nested()
    again = pickle.loads(pickle.dumps(tt.data.Shards([jagged, jagged])))
    assert [row.tolist() for row in tt.index(again, [5, 0]).unbind()] == [[1, 2, 3], [0]]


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


def test_sides(loaded):
    if "left lengths" not in loaded:
        pytest.skip("they came with version 9")
    batch, lengths = loaded["left lengths"]
    assert [row.tolist() for row in tt.uncollate(batch, lengths=lengths)] == [[5, 6], [7]]
    pad = loaded["pad without a side"]
    assert tt.collate([[5, 6], [7]], pad=pad, pad_side="left")[1].tolist() == [-1, 7]
    assert tt.index(loaded["shards of text"], [2, 0]) == ["c", "a"]


def test_views(loaded):
    if "views" not in loaded:
        pytest.skip("they came with version 10")
    for view, expected in zip(loaded["views"], stored.views(), strict=True):
        tt.tree.assert_close(tt.index(view, slice(None)), tt.index(expected, slice(None)))
    tt.tree.assert_close(loaded["packed"], tt.index(stored.views()[1], [0]))
    again = pickle.loads(pickle.dumps(loaded["loaders of views"]))
    for loader, (expected, _) in zip(again, stored.views_under_way().values(), strict=True):
        assert loader.state_dict() == expected.state_dict()
        tt.tree.assert_close(list(loader), list(expected))
    assert tt.cat(tt.BatchLoader(loaded["mix"], 3, seed=0)).bincount()[:2].min() >= 3
    batch = tt.collate([{"x": [4, 5, 6]}, {"x": [7]}], pad=loaded["pad that truncates"])
    assert_equal(batch["x"], torch.tensor([[5, 6], [7, -1]], dtype=torch.int8))
    assert batch["seen"].tolist() == [[True, True], [True, False]]


def test_a_loader_with_a_transform_over_lazy_data(loaded):
    if "fed loader" not in loaded:
        pytest.skip("it came with version 11")
    loader, expected = pickle.loads(pickle.dumps(loaded["fed loader"])), stored.fed_loader()
    assert loader.state_dict() == expected.state_dict() and loader._feed.threads == 2
    tt.tree.assert_close(list(loader), list(expected))


def test_a_device_and_a_later_dimension(loaded):
    if "loader of sounds" not in loaded:
        pytest.skip("they came with version 7")
    assert tt.tree.unflatten(loaded["structure of an empty TensorDict"], []).device.type == "meta"
    sounds = loaded["loader of sounds"]
    if is_of_torchs_shuffle(loaded):
        assert [batch[:, 0, 0].tolist() for batch in sounds] == [[2, 1, 1], [3, 3]]
    else:
        tt.tree.assert_close(list(sounds), list(stored.loader_of_sounds()))


def test_ragged_rows_shards_and_orders(loaded):
    if "ragged" not in loaded:
        pytest.skip("they came with version 5")
    tt.tree.assert_close(loaded["ragged"], stored.ragged())
    tt.tree.assert_close(tt.tree.unflatten(loaded["ragged structure"], [B]), stored.ragged())
    tt.tree.assert_close(tt.index(loaded["shards"], [5, 3]), tt.index(stored.shards(), [5, 3]))
    again = pickle.loads(pickle.dumps(loaded["orders"]))
    if is_of_torchs_shuffle(loaded):
        assert list(map(place_of, again)) == [(0, 1), (0, 2)]
        assert ["".join(batch["name"]) for batch in again[0]] == ["b", "aacc", "b", "dd"]
        assert list(again[1]) == [[3, 3], [4, 3], [5, 4]]
        return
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
