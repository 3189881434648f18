"""What a type checker must know of each call. `test_typing.py` checks this file, and runs it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import attrs
import numpy as np
import pydantic
import torch
from torch import Tensor
from typing_extensions import assert_type

import treetorch as tt


@dataclass
class Params:
    weight: Tensor


class Pair(NamedTuple):
    x: Tensor
    y: Tensor


@attrs.define
class Attrs:
    x: Tensor


class Model(pydantic.BaseModel):
    x: Any


class Opaque:
    pass


def loss(params: Params, x: Tensor, *, scale: float = 1) -> Tensor:
    return (params.weight * x).sum() * scale


def with_aux(params: Params, x: Tensor) -> tuple[Tensor, Pair]:
    return loss(params, x), Pair(x, x)


x = torch.ones(2)
params = Params(x)

assert_type(tt.func.grad(loss)(params, x, scale=2), Params)
assert_type(tt.func.grad(with_aux, has_aux=True)(params, x), tuple[Params, Pair])
assert_type(tt.func.grad(loss, 1)(params, x), Any)
assert_type(tt.func.value_and_grad(loss)(params, x=x), tuple[Tensor, Params])
assert_type(
    tt.func.value_and_grad(with_aux, has_aux=True)(params, x), tuple[tuple[Tensor, Pair], Params]
)
assert_type(tt.func.vmap(with_aux, (None, 0))(params, x), tuple[Tensor, Pair])
assert_type(tt.func.vmap(tt.func.grad(loss), (None, 0))(params, x), Params)
assert_type(tt.func.scan(lambda carry, row: (carry, row), params, x)[0], Params)

assert_type(tt.collate([params]), Params)
assert_type(tt.collate([Pair(x, x)], pad=0), Pair)
assert_type(tt.collate([Attrs(x)]), Attrs)
assert_type(tt.collate([Model(x=x)]), Model)
assert_type(tt.collate([x]), Tensor)
assert_type(tt.collate([{"x": 1}]), dict[str, Any])
assert_type(tt.allocate(params, 2), Params)
assert_type(tt.allocate(x, (2, 3)), Tensor)
assert_type(tt.allocate({"x": 1.0}, 2), dict[str, Any])
assert_type(tt.from_numpy(params), Params)
assert_type(tt.from_numpy(np.ones(2)), Tensor)

# These do not come back as the class that went in.
assert_type(tt.collate([1.0]), Any)
assert_type(tt.collate([Opaque()]), Any)
assert_type(tt.collate([x, x[:1]], ragged=True), Any)
assert_type(tt.collate([params], using={Params: len}), Any)
assert_type(tt.allocate(1.0, 2), Any)
assert_type(tt.from_numpy([np.ones(2)]), Any)

assert_type(tt.to(params, "cpu"), Params)
assert_type(tt.cat([params]), Params)
assert_type(tt.assign_(params, 0, 0), Params)
assert_type(next(tt.iter_batches(params, 1)), Params)
windows = tt.data.Windows(tt.data.Subset(params, [0]), 1)
assert_type(next(tt.iter_batches(windows, 1)), Params)
assert_type(next(iter(tt.BatchLoader(tt.data.Mix([windows], [1]), 1))), Params)
ragged = assert_type(tt.Ragged.from_padded(x[None], [1])[:, :1], tt.Ragged[Tensor])
assert_type(tt.index(tt.data.Packs(ragged, 1), [0]), tt.data.Packed[tt.Ragged[Tensor]])


def as_pair(batch: Params, generator: torch.Generator) -> Pair:
    return Pair(batch.weight, torch.rand(1, generator=generator))


assert_type(next(tt.iter_batches(params, 1, transform=as_pair, threads=1)), Pair)
assert_type(next(iter(tt.BatchLoader(windows, 1, transform=as_pair, shuffle=True))), Pair)
assert_type(next(iter(tt.BatchLoader(params, 1, threads=1))), Params)
assert_type(tt.Ragged(tt.data.Lazy(x), [0, 2]), tt.Ragged[Any])


def mistakes() -> None:
    """Strict mypy reports an `ignore` that nothing needs."""
    tt.func.grad(loss)(x, x)  # type: ignore[arg-type]
    tt.func.grad(loss, 1)(params)  # type: ignore[call-arg]
    tt.func.value_and_grad(loss)(params, x, scales=2)  # type: ignore[call-arg]
    tt.func.vmap(loss)(params, "x")  # type: ignore[arg-type]
    tt.iter_batches(params, 1, shufle=True)  # type: ignore[call-overload]
    tt.func.jacrev(loss)(params)  # type: ignore[call-arg]


def tables(table: object) -> None:
    assert_type(tt.from_table(table, stack={"x": ["a"]}, missing={"a": 0, "b": []}), dict[Any, Any])
    assert_type(next(iter(tt.BatchLoader(tt.from_table(table, copy=False), 2))), dict[Any, Any])
    assert_type(next(tt.iter_batches(tt.data.Parquet(["a.parquet"]), 2)), dict[Any, Any])
