"""Every kind of container, each holding two values. Nothing here uses the engine."""

import collections
import dataclasses
import functools
import types
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import attrs
import pydantic
import torch
from tensordict import TensorDict, tensorclass
from transformers import BatchEncoding
from transformers.modeling_outputs import SequenceClassifierOutput

import treetorch as tt

T = TypeVar("T")


class Pair(NamedTuple):
    a: Any
    b: Any


class TaggedPair(Pair):
    def __new__(cls, both):
        self = super().__new__(cls, *both)
        self.tag = "kept"
        return self


class SwappingPair(Pair):
    __slots__ = ()

    def __new__(cls, b, a):
        return super().__new__(cls, a, b)


@dataclasses.dataclass
class Plain:
    a: Any
    b: Any


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class FrozenSlotted:
    a: Any
    b: Any


@dataclasses.dataclass
class Counted(Generic[T]):
    """Has an `init=False` field, a static one, a private attribute and a `__post_init__`."""

    a: Any
    source: dataclasses.InitVar[Any]
    b: Any = dataclasses.field(init=False)
    unit: str = tt.static(default="m")

    def __post_init__(self, source):
        self.b = source
        self._runs = getattr(self, "_runs", 0) + 1

    @functools.cached_property
    def first(self):
        return self.a


@attrs.define
class Attrs:
    a: Any
    _b: Any


@attrs.frozen(cache_hash=True)
class FrozenAttrs:
    a: Any
    b: Any


class Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="allow")
    a: Any
    _note: str = "kept"


class SlotBase:
    __slots__ = ("__a", "unset")

    def __init__(self, a):
        self.__a = a

    def get_a(self):
        return self.__a


class SlotsAndDict(SlotBase):
    def __init__(self, a, b):
        super().__init__(a)
        self.b = b


class TaggedDict(dict):
    def __init__(self, tag, **items):
        super().__init__(items)
        self.tag = tag


class TaggedList(list):
    def __init__(self, tag, *items):
        super().__init__(items)
        self.tag = tag


class AttrDict(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class OwnMapping(Mapping):
    def __init__(self, tag, pairs):
        self.tag, self._items = tag, dict(pairs)
        self._order = list(self._items)

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._order)

    def __len__(self):
        return len(self._order)


class ParallelMapping(MutableMapping):
    def __init__(self, keys, values):
        self._keys, self._values = list(keys), list(values)

    def __getitem__(self, key):
        return self._values[self._keys.index(key)]

    def __setitem__(self, key, value):
        self._values[self._keys.index(key)] = value

    def __delitem__(self, key):
        raise NotImplementedError

    def __iter__(self):
        return iter(self._keys)

    def __len__(self):
        return len(self._keys)


class OwnSequence(Sequence):
    def __init__(self, *items, tag):
        self._items, self.tag = items, tag

    def __getitem__(self, position):
        return self._items[position]

    def __len__(self):
        return len(self._items)


class TwoAttributes(Sequence):
    def __init__(self, first, second):
        self.first, self.second = first, second

    def __getitem__(self, position):
        return (self.first, self.second)[position]

    def __len__(self):
        return 2


class Bare:
    def __init__(self, a, b):
        self.a, self.b = a, b


@tt.register
class Registered(Bare):
    pass


class WithFunctions(Bare):
    pass


tt.register(WithFunctions, lambda x: ((x.a, x.b), None, "ab"), lambda _, c: WithFunctions(*c))


class JaxStyle(Bare):
    def tree_flatten(self):
        return (self.a, self.b), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


class OptreeStyle(Bare):
    def __tree_flatten__(self):
        return (self.a, self.b), None, ("a", "b")

    @classmethod
    def __tree_unflatten__(cls, _, children):
        return cls(*children)


@dataclasses.dataclass
class Exportable:
    a: Any
    b: Any


torch.export.register_dataclass(Exportable, serialized_type_name="corpus.Exportable")


@tensorclass
class TensorClass:
    a: torch.Tensor
    b: torch.Tensor


def by_attribute(obj):
    return obj.a, obj.b


def by_key(obj):
    return obj["a"], obj["b"]


def tagged(obj):
    return obj.tag == "kept"


def state_dict(a, b):
    state = collections.OrderedDict(b=b, a=a)
    state._metadata = {"": {"version": 2}}
    return state


@dataclasses.dataclass
class Kind:
    name: str
    make: Callable
    read: Callable = by_attribute
    has_state: Callable = lambda obj: True
    mutable: bool = True

    def check(self, obj, a, b):
        assert type(obj) is type(self.make(torch.zeros(1), torch.zeros(1)))
        assert self.has_state(obj)
        torch.testing.assert_close(tuple(self.read(obj)), (a, b), rtol=0, atol=0)


KINDS = [
    Kind("tuple", lambda a, b: (a, b), tuple, mutable=False),
    Kind("list", lambda a, b: [a, b], tuple),
    Kind("dict", lambda a, b: {"b": b, "a": a}, by_key, lambda x: list(x) == ["b", "a"]),
    Kind("unsortable keys", lambda a, b: {1j: a, 2j: b}, lambda x: (x[1j], x[2j])),
    Kind("mixed keys", lambda a, b: {"a": a, 1: b}, lambda x: (x["a"], x[1])),
    Kind("OrderedDict", state_dict, by_key, lambda x: x._metadata and list(x) == ["b", "a"]),
    Kind(
        "defaultdict",
        lambda a, b: collections.defaultdict(list, a=a, b=b),
        by_key,
        lambda x: x.default_factory is list,
    ),
    Kind("deque", lambda a, b: collections.deque([a, b], 5), tuple, lambda x: x.maxlen == 5),
    Kind("Counter", lambda a, b: collections.Counter({"a": a, "b": b}), by_key),
    Kind(
        "ChainMap",
        lambda a, b: collections.ChainMap({"a": a}, {"b": b}),
        by_key,
        lambda x: [list(layer) for layer in x.maps] == [["a"], ["b"]],
    ),
    Kind("proxy", lambda a, b: types.MappingProxyType({"a": a, "b": b}), by_key, mutable=False),
    Kind("UserDict", lambda a, b: collections.UserDict(a=a, b=b), by_key),
    Kind("UserList", lambda a, b: collections.UserList([a, b]), tuple),
    Kind("SimpleNamespace", lambda a, b: types.SimpleNamespace(b=b, a=a)),
    Kind("namedtuple", Pair, mutable=False),
    Kind("namedtuple with state", lambda *x: TaggedPair(x), has_state=tagged, mutable=False),
    Kind("namedtuple with __new__", lambda a, b: SwappingPair(b, a), mutable=False),
    Kind("structseq", lambda *x: torch.return_types.max(x), tuple, mutable=False),
    Kind("dataclass", Plain),
    Kind("frozen slotted dataclass", lambda a, b: FrozenSlotted(a=a, b=b), mutable=False),
    Kind(
        "dataclass with state",
        lambda a, b: Counted[int](a, b, unit="kg"),
        has_state=lambda x: (x._runs, x.unit) == (1, "kg") and x.first is x.a,
    ),
    Kind("attrs", Attrs, lambda x: (x.a, x._b)),
    Kind(
        "frozen attrs",
        FrozenAttrs,
        has_state=lambda x: not torch.is_tensor(x.a) or hash(x) == hash(FrozenAttrs(x.a, x.b)),
        mutable=False,
    ),
    Kind(
        "pydantic",
        lambda a, b: Model(a=a, b=b),
        has_state=lambda x: (x._note, x.model_fields_set) == ("kept", {"a", "b"}),
    ),
    Kind("slots", SlotsAndDict, lambda x: (x.get_a(), x.b), lambda x: not hasattr(x, "unset")),
    Kind("dict subclass", lambda a, b: TaggedDict("kept", a=a, b=b), by_key, tagged),
    Kind("list subclass", lambda a, b: TaggedList("kept", a, b), tuple, tagged),
    Kind("AttrDict", lambda a, b: AttrDict(a=a, b=b), has_state=lambda x: x.__dict__ is x),
    Kind(
        "Mapping",
        lambda a, b: OwnMapping("kept", [("b", b), ("a", a)]),
        by_key,
        tagged,
        mutable=False,
    ),
    Kind("Mapping of two lists", lambda a, b: ParallelMapping("ba", [b, a]), by_key),
    Kind("Sequence", lambda a, b: OwnSequence(a, b, tag="kept"), tuple, tagged, mutable=False),
    Kind("Sequence of attributes", TwoAttributes, tuple, mutable=False),
    Kind("registered", Registered),
    Kind("registered with functions", WithFunctions),
    Kind("JAX protocol", JaxStyle),
    Kind("optree protocol", OptreeStyle),
    Kind("registered with torch", Exportable),
    Kind("BatchEncoding", lambda a, b: BatchEncoding({"a": a, "b": b}), by_key),
    Kind(
        "ModelOutput",
        lambda a, b: SequenceClassifierOutput(logits=a, hidden_states=(b,)),
        lambda x: (x.logits, x["hidden_states"][0]),
        lambda x: x.loss is None and x.logits is x["logits"] and len(x) == 2,
    ),
    Kind(
        "TensorDict",
        lambda a, b: TensorDict({"a": a, "n": {"b": b}}, batch_size=b.shape),
        lambda x: (x["a"], x["n", "b"]),
        lambda x: x.batch_size == x["n"].batch_size == x["n", "b"].shape,
    ),
    Kind(
        "tensorclass",
        lambda a, b: TensorClass(a, b, batch_size=b.shape),
        has_state=lambda x: x.batch_size == x.b.shape,
    ),
]
