import sys

import delu
import numpy as np
import pytest
import torch
from helpers import assert_equal, needs_cuda, run_python, seeded
from tqdm import tqdm

import treetorch as tt


def wide(rows=3000):
    ids = torch.arange(rows)
    return {"id": ids, "x": ids[:, None].repeat(1, 300).float()}


@pytest.mark.parametrize("batch_size", [1, 64, 1000, 5000])
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
def test_the_batches_are_delus(batch_size, drop_last, shuffle):
    def epoch(iterate):
        generator = seeded() if shuffle else None
        return iterate(
            wide(), batch_size, shuffle=shuffle, generator=generator, drop_last=drop_last
        )

    batches, expected = epoch(tt.iter_batches), list(epoch(delu.iter_batches))
    assert len(batches) == len(expected)
    for batch, wanted in zip(batches, expected, strict=True):
        assert all(torch.equal(batch[key], wanted[key]) for key in wanted)


def test_it_is_an_iterator_that_a_progress_bar_can_size():
    batches = tt.iter_batches(torch.arange(5), 2)
    assert iter(batches) is batches
    with tqdm(batches) as bar:
        assert bar.total == 3
    assert next(batches).tolist() == [0, 1]
    assert [batch.tolist() for batch in batches] == [[2, 3], [4]]


GRID = torch.arange(30).view(6, 5)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize(
    "leaf",
    [GRID, GRID.T, GRID[:, ::2], GRID.to_sparse(), GRID.numpy(), GRID.numpy().T],
    ids=["contiguous", "transposed", "strided", "sparse", "numpy", "numpy transposed"],
)
def test_layouts_and_dimensions(leaf, dim, shuffle):
    count = leaf.shape[dim]
    order = torch.randperm(count, generator=seeded()) if shuffle else torch.arange(count)
    data = {"x": leaf, "id": list(range(count))}
    batches = tt.iter_batches(
        data, 2, dim=dim, shuffle=shuffle, generator=(shuffle and seeded()) or None
    )
    for batch, rows in zip(batches, order.split(2), strict=True):
        assert type(batch["x"]) is type(leaf)
        expected = torch.as_tensor(leaf).to_dense().index_select(dim, rows)
        assert_equal(torch.as_tensor(batch["x"]).to_dense(), expected)
        assert batch["id"] == rows.tolist()


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint16, torch.bfloat16, torch.complex64])
def test_dtypes(dtype):
    values = torch.arange(9)
    epoch = list(tt.iter_batches((values, values.to(dtype)), 2, shuffle=True))
    assert all(torch.equal(ids.to(dtype), cast) for ids, cast in epoch)


@pytest.mark.parametrize("shuffle", [False, True])
def test_writing_into_a_batch_changes_nothing_else(shuffle):
    def make():
        ragged = tt.Column([torch.zeros(n + 1) for n in range(4)])
        return [torch.zeros(4), np.zeros(4), [[0], [0], [0], [0]], ragged, {"constant": 0}]

    data = make()
    first, second = tt.iter_batches(data, 2, shuffle=shuffle)
    first[0] += 1
    first[1] += 1
    first[2][0][0] = first[3][0][0] = first[4]["constant"] = 1
    assert_equal(data, make())
    assert not any(np.any(np.asarray(leaf)) for leaf in tt.tree.leaves(second))


def test_writing_into_a_batch_does_not_break_the_backward_of_another():
    weight = torch.ones(2, requires_grad=True)
    first, second = tt.iter_batches(torch.ones(4), 2)
    loss = (first * weight).sum()
    second += 1
    loss.backward()
    assert_equal(weight.grad, torch.ones(2))


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"copy": False}])
def test_each_batch_has_its_own_backward(options):
    table = torch.ones(6, requires_grad=True)
    for batch in tt.iter_batches({"x": table, "y": torch.ones(6)}, 2, **options):
        (batch["x"] ** 2).sum().backward()
    assert_equal(table.grad, torch.full((6,), 2.0))


def test_the_data_can_still_grow_after_an_epoch():
    data = torch.zeros(4096)
    list(tt.iter_batches(data, 256, shuffle=True))
    assert data.resize_(10_000).shape == (10_000,)


def test_lazily_conjugated_and_negated_tensors_keep_their_values():
    conjugate = torch.full((4096,), 2j).conj()
    negated = conjugate.imag.as_strided((4096,), (1,))
    order = torch.randperm(4096, generator=seeded())
    [batch] = tt.iter_batches([conjugate, negated], 4096, shuffle=True, generator=seeded())
    assert_equal(batch, [conjugate[order], negated[order]])


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int64, torch.half, torch.bfloat16, torch.complex64]
)
@pytest.mark.parametrize("dim", [0, 1])
def test_large_gathers_equal_plain_indexing(dtype, dim):
    data = torch.randint(3, (200_000, 3)).to(dtype).movedim(0, dim).contiguous()
    order = torch.randperm(200_000, generator=seeded())
    batches = tt.iter_batches(data, 5000, shuffle=True, generator=seeded(), dim=dim)
    assert_equal(list(batches), [data.index_select(dim, rows) for rows in order.split(5000)])


def test_views():
    data = {"x": torch.zeros(4), "n": np.zeros(4)}
    for batch in tt.iter_batches(data, 3, copy=False):
        batch["x"] += 1
        batch["n"] += 1
    assert data["x"].tolist() == data["n"].tolist() == [1] * 4


def test_devices():
    data = {"x": torch.ones(4), "ragged": tt.Column([torch.ones(1)] * 4), "n": np.ones(4)}
    for batch in tt.iter_batches(data, 3, shuffle=True, device="meta"):
        assert batch["x"].is_meta
        assert batch["ragged"][0].is_meta
        assert type(batch["n"]) is np.ndarray
    on_meta = tt.iter_batches(tt.to(data, "meta"), 3, shuffle=True, generator=seeded())
    assert [tuple(batch["x"].shape) for batch in on_meta] == [(3,), (1,)]
    all_on_meta = tt.iter_batches([data["x"].to("meta"), "a constant"], 3, shuffle=True)
    assert [tuple(x.shape) for x, _ in all_on_meta] == [(3,), (1,)]


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"copy": False}, {"dim": -2}], ids=str)
def test_another_device_gets_the_same_batches(options):
    data = {"x": wide()["x"], "n": wide()["x"].numpy(), "name": list(range(3000)), "unit": "m"}

    def epoch(**more):
        torch.manual_seed(0)
        return list(tt.iter_batches(data, 70, **options, **more))

    for batch, expected in zip(epoch(device="meta"), epoch(), strict=True):
        assert batch["x"].is_meta and batch.pop("x").shape == expected.pop("x").shape
        tt.tree.assert_close(batch, expected)


@pytest.mark.parametrize(
    ("batch_size", "options", "error"),
    [
        (0, {}, ValueError),
        (2.0, {}, TypeError),
        (True, {}, TypeError),
        (2, {"generator": seeded()}, ValueError),
        (2, {"shuffle": True, "generator": 0}, TypeError),
        (2, {"shuffle": True, "copy": False}, ValueError),
        (2, {"device": "nowhere"}, RuntimeError),
    ],
)
def test_arguments_are_checked_at_the_call(batch_size, options, error):
    with pytest.raises(error):
        tt.iter_batches(torch.ones(4), batch_size, **options)


# The data limit leaves out read-only and shared file mappings, but stops any copy of them.
LARGER_THAN_MEMORY = """
import os, resource, sys, itertools, numpy as np, torch, treetorch as tt
row = 4096
rows = 2 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // (4 * row)
rows = min(rows, 2**24)
np.memmap(sys.argv[1], np.float32, "w+", shape=(rows, row))[-1] = 7
array = np.memmap(sys.argv[1], np.float32, "r", shape=(rows, row))
tensor = torch.from_file(sys.argv[1], shared=True, size=rows * row).view(rows, row)
resource.setrlimit(resource.RLIMIT_DATA, (2**33, 2**33))
data = dict(enumerate([array, array[:, ::2], tensor, tensor[:, ::2]]))
shuffled, in_order = tt.iter_batches(data, 8, shuffle=True), tt.iter_batches(data, 8)
for epoch in (shuffled, in_order, tt.BatchLoader(data, 8)):
    assert [tt.num_rows(batch) for batch in itertools.islice(epoch, 4)] == [8] * 4
print([int(leaf[0, 0]) for leaf in tt.index(data, [rows - 1]).values()])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files and RLIMIT_DATA")
def test_a_sparse_file_larger_than_memory(tmp_path):
    try:
        assert run_python("-c", LARGER_THAN_MEMORY, tmp_path / "huge") == "[7, 7, 7, 7]\n"
    finally:
        (tmp_path / "huge").unlink(missing_ok=True)


def test_no_allocation_grows_with_a_loaded_file(tmp_path):
    torch.save({"x": torch.ones(8192, 1024)}, tmp_path / "data.pt")
    data = torch.load(tmp_path / "data.pt", mmap=True)
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        sizes = [b["x"].untyped_storage().nbytes() for b in tt.iter_batches(data, 32, shuffle=True)]
    assert sizes == [32 * 4096] * 256
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) <= 2**20


@needs_cuda
@pytest.mark.parametrize("shuffle", [False, True])
def test_batches_copied_to_cuda_survive_a_slow_consumer(shuffle):
    data, load = wide(20_000), torch.randn(2048, 2048, device="cuda")

    def epoch(**options):
        generator = seeded() if shuffle else None
        return tt.iter_batches(data, 256, shuffle=shuffle, generator=generator, **options)

    sums = []
    for batch in epoch(device="cuda"):
        load @ load  # the batch is freed long before the stream gets to read it
        sums.append(batch["x"].double().sum())
    assert torch.stack(sums).tolist() == [batch["x"].double().sum().item() for batch in epoch()]


@needs_cuda
def test_a_consumer_on_cuda_may_change_streams_between_batches():
    streams, sums = [torch.cuda.Stream(), torch.cuda.Stream()], []
    batches = tt.iter_batches(wide(20_000), 256, device="cuda")
    for step in range(len(batches)):
        with torch.cuda.stream(streams[step % 2]):
            sums.append(next(batches)["x"].double().sum())
    torch.cuda.synchronize()
    expected = [batch["x"].double().sum().item() for batch in tt.iter_batches(wide(20_000), 256)]
    assert torch.stack(sums).tolist() == expected


@needs_cuda
@pytest.mark.parametrize("copy", [True, False])
def test_a_batch_on_cuda_has_the_values_of_its_call_and_its_own_memory(copy):
    data = torch.zeros(6).pin_memory()
    batches, kept = tt.iter_batches(data, 2, copy=copy, device="cuda"), []
    for step in range(3):
        data.fill_(step)
        kept.append(next(batches))
    data.fill_(-1)
    assert torch.cat(kept).tolist() == [0, 0, 1, 1, 2, 2]
    assert [batch.untyped_storage().nbytes() for batch in kept] == [8] * 3


@needs_cuda
def test_epochs_on_cuda_share_one_memory_pool():
    def reserved_after_an_epoch():
        for _ in tt.iter_batches(wide(), 64, device="cuda"):
            torch.cuda.synchronize()
        return torch.cuda.memory_reserved()

    reserved = [reserved_after_an_epoch() for _ in range(6)]
    assert reserved[-1] == reserved[1]


@needs_cuda
def test_only_the_rows_of_a_strided_view_are_pinned_for_cuda():
    data = torch.rand(64, 100_000)
    torch.cuda.reset_peak_host_memory_stats()
    before = torch.cuda.host_memory_stats().get("allocated_bytes.current", 0)
    batches = tt.iter_batches(data, 1000, dim=1, copy=False, device="cuda")
    assert_equal(next(batches).cpu(), data[:, :1000])
    assert torch.cuda.host_memory_stats()["allocated_bytes.peak"] - before < data.nbytes / 2


@needs_cuda
def test_data_on_cuda_with_a_cpu_generator():
    batches = tt.iter_batches(tt.to(wide(), "cuda"), 64, shuffle=True, generator=seeded())
    assert_equal(tt.cat(batches)["id"].cpu(), torch.randperm(3000, generator=seeded()))


def test_a_batch_size_beyond_64_bits():
    for batches in (tt.iter_batches, tt.BatchLoader):
        assert [batch.tolist() for batch in batches(torch.arange(3), 2**70)] == [[0, 1, 2]]
