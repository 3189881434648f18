"""Every private name of torch that the package uses, and what takes its place where it is missing.

A name that only buys speed gives way to a public call. One that buys a feature disables it, with an
error. `tests/test_torch_private.py` pins what each does, and runs the package without each in turn.
"""

import ctypes
import functools
import gc
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

F = TypeVar("F", bound=Callable[..., object])

# Memory is read at offsets that were found by probing only in these releases, which the tests run.
PROBED_RELEASES = ("2.6", "2.13", "2.14")
_MAY_PROBE = ".".join(torch.__version__.split(".")[:2]) in PROBED_RELEASES
_MAX_IMPL_BYTES = 208
_STORAGE_BYTES = 64

LOOKED_UP: list[str] = []


def find(name: str, otherwise: object = None) -> Any:
    """What `module:attribute` names, if this release has it."""
    LOOKED_UP.append(name)
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return otherwise


def _lacking(name: str, feature: str, remedy: str) -> RuntimeError:
    return RuntimeError(
        f"{feature} needs {name}, which torch {torch.__version__} lacks. Upgrade treetorch, or "
        f"{remedy}."
    )


# The kernels, and whether torch must see a call.

# After a raw write. The public `increment_version` first asks whether it was given one tensor.
increment_versions = find("torch:_C._increment_version")

# `torch.empty_strided(shape, strides, dtype)` for the CPU, as compiled code calls it. It passes by
# the dispatcher and keeps the GIL, which the kernels count on. Without it they make no tensor.
empty_strided_cpu = find("torch:_C._dynamo.guards._empty_strided_cpu")

# A question that cannot be asked is answered with yes, so that all work goes through torch.
_TRACERS: tuple[Callable[[], object], ...] = (
    find("torch:_C._len_torch_dispatch_stack", lambda: True),
    find("torch:_C._are_functorch_transforms_active", lambda: True),
    find("torch:_C._is_tracing", lambda: True),
)
# While one of these is true or `forward_ad_level()` is not negative, torch must see every call.
INTERCEPTORS = (find("torch:_C._is_torch_function_mode_enabled", lambda: True), *_TRACERS)
forward_ad_level: Callable[[], int] = (
    (lambda: 0)
    if find("torch.autograd.forward_ad:_current_level") is None
    else functools.partial(getattr, torch.autograd.forward_ad, "_current_level")
)


def is_intercepted() -> bool:
    return is_dynamo_compiling() or any(is_active() for is_active in INTERCEPTORS)


def is_traced() -> bool:
    """`is_intercepted`, but not by a mode of torch's functions, such as the default device."""
    return is_dynamo_compiling() or any(is_active() for is_active in _TRACERS)


class DispatchKeys(NamedTuple):
    """Where a tensor keeps its dispatch keys, and those of a CPU tensor that is just its bytes."""

    impl_offset: int  # of the pointer to the TensorImpl, in the Python object
    keys_offset: int  # in the TensorImpl
    plain: int
    plain_inference: int


_keys_of, _negated = find("torch:_C._dispatch_keys"), find("torch:_neg_view")
_keys_as_integer = find("torch:_C.DispatchKeySet.raw_repr")
_impl_of_tensor, _impl_of_storage = find("torch:Tensor._cdata"), find("torch:UntypedStorage._cdata")


def find_dispatch_keys() -> DispatchKeys | None:
    """No layout is assumed: the offsets are those at which several tensors show what torch says."""
    if not (_MAY_PROBE and _keys_of and _negated and _keys_as_integer and _impl_of_tensor):
        return None
    tensors = []
    for is_inference in (False, True):
        with torch.inference_mode(is_inference):
            tensors.append(torch.empty(1, dtype=torch.float32, device="cpu"))
    tensors.append(_negated(tensors[0]))
    impls = [tensor._cdata for tensor in tensors]
    keys = [_keys_as_integer(_keys_of(tensor)) for tensor in tensors]
    impl_offset = _offset_of(impls, list(map(id, tensors)), torch.Tensor.__basicsize__)
    keys_offset = _offset_of(keys, impls, _MAX_IMPL_BYTES)
    if impl_offset is None or keys_offset is None:
        return None
    return DispatchKeys(impl_offset, keys_offset, keys[0], keys[1])


def storage_words(storage: torch.UntypedStorage) -> tuple[int, int] | None:
    """The addresses at which a storage keeps its own address and its size."""
    address_offset, size_offset = _storage_offsets()
    if address_offset is None or size_offset is None:
        return None
    return storage._cdata + address_offset, storage._cdata + size_offset


@functools.cache
def _storage_offsets() -> tuple[int | None, int | None]:
    if not (_MAY_PROBE and _impl_of_storage):
        return None, None
    # Unlike a storage that owns its memory, these have their address in one place only.
    storages = [torch.frombuffer(bytearray(n), dtype=torch.uint8).untyped_storage() for n in (5, 7)]
    impls = [storage._cdata for storage in storages]
    addresses = [storage.data_ptr() for storage in storages]
    return _offset_of(addresses, impls, _STORAGE_BYTES), _offset_of([5, 7], impls, _STORAGE_BYTES)


def _offset_of(words: list[int], addresses: list[int], size: int) -> int | None:
    for offset in range(0, size, 8):
        if words == [ctypes.c_uint64.from_address(start + offset).value for start in addresses]:
            return offset
    return None


# Tensors and modules.

_HAS_VERSION = find("torch:Tensor._version") is not None
_HAS_BASE = find("torch:Tensor._base") is not None
_HAS_APPLY = find("torch:nn.Module._apply") is not None
_how_view_was_made = find("torch:_C._autograd._get_creation_meta")
_new_shared = find("torch:UntypedStorage._new_shared")


def version_of(tensor: torch.Tensor) -> object:
    """A value that changes with each write in place. A tensor of inference mode has none."""
    if not _HAS_VERSION:
        return object()  # which equals no earlier one
    return None if tensor.is_inference() else tensor._version


def autograd_allows_writing(tensor: torch.Tensor) -> bool:
    """Whether it may be written in place with grad. To try it would give it a `grad_fn`."""
    if not (_HAS_BASE and _how_view_was_made):
        raise _lacking("the origin of a view", "A write with grad", "use torch.no_grad()")
    base = tensor._base
    # Any other view was made by `unbind` or its like, or without grad.
    if base is not None and _how_view_was_made(tensor).name != "DEFAULT":
        return False
    return not (tensor.requires_grad and (tensor.is_leaf or (base is not None and base.is_leaf)))


def new_shared_storage(nbytes: int) -> Any:
    """Allocate shared memory. The public `share_memory_` also copies into it."""
    if _new_shared is not None:
        return _new_shared(nbytes)
    memory: Any = torch.empty(nbytes, dtype=torch.uint8, device="cpu")
    return memory.share_memory_().untyped_storage()


def module_converter(module: torch.nn.Module) -> Callable[[Callable[..., object]], object]:
    """Does what `Module.to` does with its parameters, gradients and buffers, for any function."""
    if not _HAS_APPLY:
        feature = "floating_only for a module with complex tensors"
        raise _lacking("Module._apply", feature, "cast its other parts one by one")
    return module._apply


def uncompiled(module: torch.nn.Module) -> torch.nn.Module:
    """The module that `torch.compile` was given, or else this one."""
    return getattr(module, "_orig_mod", module)


# Traced code. Dynamo takes seconds to import, so its names are looked up where they are used.

_HAS_ALL_TRUE = find("torch:Tensor._is_all_true") is not None
_assert_async = find("torch:_assert_async")


def constant_when_compiled(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without importing dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def all_true(flags: torch.Tensor) -> torch.Tensor:
    """`flags.all()`, and under `vmap` over all its rows too, so that the answer can be read."""
    is_plain = _HAS_ALL_TRUE and type(flags) is torch.Tensor
    return flags.all()._is_all_true() if is_plain else flags.all()


def assert_later(holds: torch.Tensor, message: str) -> None:
    """An assertion that a graph keeps, and that does not wait for an accelerator."""
    if _assert_async is not None:
        _assert_async(holds, message)
    elif not holds.is_meta:
        raise _lacking("torch._assert_async", "Checking a cast in a graph", "cast outside it")


def is_tracing_one_graph() -> bool:
    """While dynamo traces, whether it is known to do so with `fullgraph=True`."""
    try:
        from torch._dynamo.symbolic_convert import InstructionTranslator

        return bool(InstructionTranslator.current_tx().one_graph)
    except (AttributeError, ImportError):  # dynamo then wraps our error in one of its own
        return False


def attribute_as_given(obj: object, name: str, default: object) -> tuple[Any, tuple[str, ...]]:
    """In traced code, an attribute that dynamo leaves out of its model of an input.

    It is `default` if traced code made `obj`. Second come the names that traced code has set.
    """
    from torch._dynamo.comptime import comptime

    value: object = default
    written: tuple[str, ...] = ()
    comptime(_while_tracing)
    return value, written


def _while_tracing(context: Any) -> None:
    try:
        _read_from_input(context)
    except (AttributeError, ImportError) as error:
        feature = "Tracing a deque or a dict with attributes"
        raise _lacking("a private name of dynamo", feature, "pass a list or a dict") from error


def _read_from_input(context: Any) -> None:
    """Dynamo calls this with the frame above. It guards on the value, as on any that it reads."""
    from torch._dynamo.source import AttrSource
    from torch._dynamo.variables import VariableTracker

    frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    owner, name = context.get_local("obj"), context.get_local("name").as_python_constant()
    owner = owner._i_will_not_complain_if_bc_breaks_VariableTracker().realize()
    written = frame.output.side_effects.store_attr_mutations.get(owner, {})
    frame.symbolic_locals["written"] = VariableTracker.build(frame, tuple(written))
    if name in written:
        frame.symbolic_locals["value"] = written[name]
    elif owner.source is not None:
        source = AttrSource(owner.source, name)
        value = frame.output.resolve_source_value(source)
        frame.symbolic_locals["value"] = VariableTracker.build(frame, value, source)


# Torch's pytree. Without one of these names, the two registries know nothing of each other.

_IN_PYTREE = (
    *("GetAttrKey", "MappingKey", "SequenceKey", "_private_register_pytree_node"),
    *("SUPPORTED_NODES", "SUPPORTED_SERIALIZED_TYPES", "SERIALIZED_TYPE_TO_PYTHON_TYPE"),
)
_IN_FX_PYTREE = ("register_pytree_flatten_spec", "SUPPORTED_NODES", "SUPPORTED_NODES_EXACT_MATCH")
pytree, _fx_pytree = find("torch.utils._pytree:"), find("torch.fx._pytree:")
HAS_PYTREE = None not in [
    pytree,
    _fx_pytree,
    *(find(f"torch.utils._pytree:{name}") for name in _IN_PYTREE),
    *(find(f"torch.fx._pytree:{name}") for name in _IN_FX_PYTREE),
]

# Torch's entry for a class, with `flatten_fn`, `unflatten_fn` and `flatten_with_keys_fn`.
pytree_node: Callable[[type], Any] = (pytree.SUPPORTED_NODES if HAS_PYTREE else {}).get


def is_from_register_dataclass(entry: Any) -> bool:
    """Whether `register_dataclass` made the entry.

    Its context is then `[names of the children, names of the None fields]`.
    """
    return getattr(entry.flatten_fn, "__qualname__", "").startswith("register_dataclass")


def add_pytree_node(cls: type, *functions: Any, **options: Any) -> None:
    # The public call also fills a C++ registry, from which nothing can be taken back.
    pytree._private_register_pytree_node(cls, *functions, **options)


def add_flatten_by_spec(cls: type, flatten: Callable[[Any, Any], list[object]]) -> None:
    """Older releases ask for this when an exported program is called."""
    _fx_pytree.register_pytree_flatten_spec(cls, flatten)


def remove_pytree_node(cls: type) -> None:
    _fx_pytree.SUPPORTED_NODES.pop(cls, None)
    _fx_pytree.SUPPORTED_NODES_EXACT_MATCH.pop(cls, None)
    # An interrupt may have come before torch made this entry.
    serialized = pytree.SUPPORTED_SERIALIZED_TYPES.pop(cls, None)
    name = None if serialized is None else serialized.serialized_type_name
    # A rerun notebook cell leaves the name with the newer class.
    if name is not None and pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(name) is cls:
        del pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name]
    del pytree.SUPPORTED_NODES[cls]  # last, since it is the sign that there is something to remove


# The DataLoader.

# Torch's docs tell users to add to this, but give it no public name.
COLLATE_FUNCTIONS: dict[Any, Callable[..., object]] = find(
    "torch.utils.data._utils.collate:default_collate_fn_map", {}
)


def read_ahead_of(iterator: object) -> tuple[int | None, bool]:
    """The batches that a `DataLoader`'s iterator draws ahead, and whether it keeps their order.

    The number is 0 for any other object, and None if the iterator does not show it.
    """
    bases = type(iterator).__mro__ if hasattr(type(iterator), "__next__") else ()
    is_of_a_loader = any("DataLoader" in base.__name__ for base in bases)
    if not is_of_a_loader or getattr(iterator, "_num_workers", None) == 0:
        return 0, True
    try:
        ahead = vars(iterator)["_num_workers"] * vars(iterator)["_prefetch_factor"]
    except KeyError:
        ahead = None
    return ahead, getattr(iterator, "_in_order", True)


def has_batches_under_way(iterator: object) -> bool:
    """Whether a `DataLoader` may have asked its workers for batches that the loop has not got."""
    return iterator is not None and bool(getattr(iterator, "_task_info", True))


def has_reached_its_end(iterator: object) -> bool | None:
    """Whether the iterator has run out. Only those of torchdata's `StatefulDataLoader` say."""
    return getattr(iterator, "_finished", None)


# Process groups.

_store_of_group = find("torch.distributed.distributed_c10d:_get_process_group_store")
_HAS_GROUPS = find("torch.distributed.distributed_c10d:_world.pg_map") is not None


def group_store(group: Any) -> Any:
    """The store of a process group. Torch 2.6 has no public way to it."""
    if hasattr(group, "get_group_store"):
        return group.get_group_store()
    if _store_of_group is None:
        raise _lacking("a group's store", "Checking that ranks agree", "pass rank and world_size")
    return _store_of_group(group)


def mesh_dimensions() -> list[tuple[str, int]]:
    """The name and size of each dimension of a device mesh that has a process group of its own."""
    if _HAS_GROUPS:
        groups = list(torch.distributed.distributed_c10d._world.pg_map)
        meshes = [group for group in groups if group.group_desc.startswith("mesh_")]
        return [(group.group_desc.removeprefix("mesh_"), group.size()) for group in meshes]
    # No public call lists the groups or the meshes, but the garbage collector knows every mesh.
    found = [x for x in gc.get_objects() if type(x) is torch.distributed.device_mesh.DeviceMesh]
    return [pair for x in found for pair in zip(x.mesh_dim_names or (), x.shape, strict=False)]
