"""`threads=` changes when a batch is made, and nothing else. No thread outlives its loop."""

import contextlib
import functools
import gc
import itertools
import os
import signal
import threading
import time
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import assert_equal, needs_cuda, run_python, seeded, tree_error
from hypothesis import assume, given
from hypothesis import strategies as st
from leaves import KINDS, in_python, sort_of
from test_views import any_view, plain

import treetorch as tt
from treetorch._batches import delivery, threads

LOADERS = [tt.iter_batches, tt.BatchLoader]
X = torch.arange(40.0)


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name == "treetorch"]


def wait_until(is_true):
    deadline = time.monotonic() + 30
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture(autouse=True)
def threads_that_only_their_loop_ends(monkeypatch):
    wait_until(lambda: not our_threads())
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 600)
    yield
    assert not our_threads()


def out_of_order(batch, generator):
    time.sleep(float(torch.rand((), generator=generator)) / 1000)
    return plain(batch), float(torch.rand((), generator=generator))


@given(any_view, st.integers(1, 4), st.integers(1, 3), st.booleans())
def test_the_batches_and_states_of_any_view(twins, count, world_size, is_mixed):
    assume(tt.num_rows(twins.view))
    data = tt.data.Mix([twins.view] * 2, [1, 1]) if is_mixed else twins.view
    options = {"shuffle": True, "rank": world_size - 1, "world_size": world_size}

    def run(count):
        loader = tt.BatchLoader(data, 2, transform=out_of_order, threads=count, **options)
        passes = (itertools.islice(loader, steps) for steps in (1, 3, None))
        return [[(x, loader.state_dict()) for x in one] for one in passes], loader.state_dict()

    assert run(count) == run(0)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
@pytest.mark.parametrize("options", [{}, {"copy": False}, {"indices": [8, 2, 2, 5]}])
def test_every_kind_of_leaf(kind, options):
    data = kind.make(list(range(9))), X[:9]
    found, expected = (
        [(in_python(x), sort_of(x)) for x, _ in tt.iter_batches(data, 2, threads=n, **options)]
        for n in (2, 0)
    )
    assert found == expected


def test_another_dimension_and_many_plans():
    data = torch.arange(40_000).view(2, -1)
    assert_equal(tt.cat(tt.iter_batches(data, 999, dim=1, threads=2), dim=1), data)
    found, expected = (
        tt.BatchLoader(data[0], 999, shuffle=True, seed=0, threads=n) for n in (2, 0)
    )
    assert_equal(list(found), list(expected))


def test_all_threads_work_at_once_and_a_few_batches_ahead():
    all_inside, made = threading.Barrier(3, timeout=30), []

    def transform(batch):
        if batch[0] < 3:
            all_inside.wait()
        made.append(int(batch))
        return batch

    batches = tt.iter_batches(X, 1, transform=transform, threads=3)
    assert not our_threads() and next(batches) == 0
    wait_until(lambda: len(made) == 7)
    time.sleep(0.02)
    assert sorted(made) == list(range(7)) and len(our_threads()) == 3


@pytest.mark.parametrize("error", [KeyError("mine"), SystemExit(3), KeyboardInterrupt()])
@pytest.mark.parametrize("count", [0, 3])
def test_an_error_comes_at_its_turn(error, count):
    def transform(batch):
        if batch[0] >= 12:
            raise error if batch[0] == 12 else AssertionError("a later one")
        time.sleep(0.003)
        return batch

    loader, seen = tt.BatchLoader(X, 4, transform=transform, threads=count), []
    with pytest.raises(type(error)) as caught:
        for batch in loader:
            seen += batch.tolist()
    assert caught.value is error and caught.traceback[-1].name == "transform"
    assert seen == list(range(12)) and loader.state_dict()["position"] == 12
    assert not our_threads()


@pytest.mark.parametrize("loader", LOADERS)
def test_an_error_of_the_data_has_its_verb_and_its_path(loader):
    data = {"x": X, "names": [str(n) for n in range(40)]}
    batches = iter(loader(data, 4, threads=2))
    data["names"].pop()
    tree_error(lambda: next(batches), f"{loader.__name__}: the data has shrunk", path=("names",))


@pytest.mark.parametrize("loader", LOADERS)
class TestLeaving:
    def test_at_the_end(self, loader):
        assert len(list(loader(X, 4, threads=3))) == 10

    def test_by_break(self, loader):
        for _ in loader(X, 1, threads=3):
            assert our_threads()
            break
        assert not our_threads()

    def test_by_dropping_the_iterator(self, loader):
        batches = iter(loader(X, 1, threads=3))
        next(batches)
        del batches
        assert not our_threads()

    @pytest.mark.parametrize("is_waiting", [False, True])
    def test_by_ctrl_c(self, loader, is_waiting, request):
        # A shell starts a job in the background with this signal ignored.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))

        def interrupt(batch):
            if batch[0] == 2:
                time.sleep(0.02)
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(0.1)
            return batch

        with pytest.raises(KeyboardInterrupt):
            for batch in loader(X, 1, threads=2, transform=interrupt if is_waiting else None):
                if not is_waiting:
                    interrupt(batch)
        assert not our_threads()

    def test_with_the_iterator_kept(self, loader, monkeypatch):
        # So short a wait often ends just as its thread is woken, as any may on a busy machine.
        monkeypatch.setattr(threads, "_IDLE_SECONDS", 5e-5)
        for count in [1, 2, 4] * 10:
            batches, seen = iter(loader(X, 4, threads=count)), []
            for batch in batches:
                wait_until(lambda: not our_threads())
                seen.append(batch)
            assert_equal(torch.cat(seen), X)

    def test_by_a_collection_on_one_of_its_threads(self, loader):
        is_dropped = threading.Event()

        def collect(batch):
            return batch if batch[0] == 0 else (is_dropped.wait(30), gc.collect())

        cycle = [iter(loader(X, 1, threads=1, transform=collect))]
        cycle.append(cycle)
        next(cycle[0])
        del cycle
        is_dropped.set()
        wait_until(lambda: not our_threads())

    def test_while_a_transform_hangs(self, loader, monkeypatch):
        monkeypatch.setattr(threads, "_LAST_WAIT", 0.01)
        has_begun, may_end = threading.Event(), threading.Event()

        def hang(batch):
            return batch if batch[0] == 0 else (has_begun.set(), may_end.wait(30))

        for _ in loader(X, 1, threads=1, transform=hang):
            has_begun.wait(30)
            break
        assert our_threads()
        may_end.set()
        wait_until(lambda: not our_threads())


EXITING = """
import threading, torch, treetorch as tt
from treetorch._batches import threads
threads._LAST_WAIT = 2
work = lambda x: [torch.ones(300, 300).matrix_power(9) for _ in range(9)]
hang = lambda x: x if x == 0 else threading.Event().wait()
kept = [tt.iter_batches(torch.arange(99), 1, threads=2, transform=f) for f in (hang, work)]
print(len(list(map(next, kept))))
"""


@pytest.mark.slow
def test_the_interpreter_exits_while_threads_work_or_hang():
    assert run_python("-c", EXITING, timeout=120) == "2\n"


def test_a_pass_that_a_fork_has_cut_off_from_its_threads():
    batches = tt.iter_batches(X, 1, threads=1)
    next(batches)
    with mock.patch("os.getpid"), pytest.raises(RuntimeError, match="after the fork"):
        next(batches)


MODES = {
    "none": contextlib.nullcontext,
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "autocast": functools.partial(torch.autocast, "cpu", torch.float16),
    "default device": functools.partial(torch.device, "meta"),
}


def modes_seen(batch):
    product = batch @ batch.T
    return product.dtype, batch.requires_grad, product.is_inference(), torch.ones(1).device


@pytest.mark.parametrize("first", MODES)
@pytest.mark.parametrize("later", MODES)
def test_a_batch_is_made_in_the_modes_of_the_call_that_asks_for_it(first, later):
    def run(count):
        batches = tt.iter_batches(data, 1, transform=transform, threads=count)
        for mode in (first, later, later, later, later, later):
            with MODES[mode]():
                yield next(batches)

    def transform(batch):
        makers.append(threading.current_thread().name)
        return modes_seen(batch)

    data, makers = torch.ones(6, 2, requires_grad=True), []
    found = list(run(1))
    assert makers.count("treetorch") == 6 and len(makers) == (6 if first == later else 8)
    assert found == list(run(0))


def test_under_a_transform_of_torch_the_loop_does_the_work():
    def total(x):
        return sum(tt.iter_batches(x, 3, transform=lambda batch: batch.square().sum(), threads=2))

    assert_equal(torch.func.grad(total)(X), 2 * X)


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 keeps its error state for each thread")
def test_context_variables_go_along():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        list(tt.iter_batches(np.zeros(2), 1, transform=np.log, threads=1))


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("count", [-1, 257, 1.0, True, None])
def test_a_bad_number(loader, count):
    with pytest.raises((TypeError, ValueError), match="threads must be"):
        loader(X, 2, threads=count)


DOCUMENTS = {"x": X[:4], "ids": tt.Ragged(torch.arange(6), [0, 1, 1, 4, 6]), "name": list("abcd")}


@pytest.mark.parametrize("transform", [None, dict])
def test_a_thread_pins_and_copies_and_the_loop_waits_for_that_copy(transform):
    """The order of the calls to CUDA, which is all that can be seen without a GPU."""
    calls, side, own = [], mock.Mock(), mock.Mock()
    data = {**DOCUMENTS, "boxes": tt.Column([torch.ones(2), None, {"x": torch.ones(1)}, "a"])}

    def noting(name, result=lambda *_: None):
        def call(*arguments):
            calls.append((name, threading.current_thread().name, *arguments))
            return result(*arguments)

        return call

    side.record_event, own.wait_event = noting("event", lambda: "sent"), noting("wait")
    with (
        mock.patch("treetorch._batches.batches.usable_device", torch.device),
        mock.patch.multiple(
            delivery,
            _side_stream=lambda _: side,
            _through_pinned_memory=noting("copy", lambda x, _: x.clone()),
            to_leaving_input=lambda x, _: x,
        ),
        mock.patch.multiple(
            torch.cuda, stream=contextlib.nullcontext, current_stream=lambda *_: own
        ),
        mock.patch.object(torch.Tensor, "record_stream", noting("record")),
    ):
        [batch] = tt.iter_batches(data, 4, device="cuda", threads=1, transform=transform)
    sending = [("copy", "treetorch")] * 5 + [("event", "treetorch")]
    loop = threading.current_thread().name
    assert [call[:2] for call in calls] == [*sending, ("wait", loop), *[("record", loop)] * 5]
    arrays = {id(batch["x"]), id(batch["ids"].values), id(batch["ids"].offsets)}
    arrays |= {id(batch["boxes"][0]), id(batch["boxes"][2]["x"])}
    assert calls[6][2] == "sent" and {id(call[2]) for call in calls[7:]} == arrays
    tt.tree.assert_close(batch, data)


@needs_cuda
@pytest.mark.parametrize("transform", [None, dict])
@pytest.mark.parametrize("count", [0, 2])
def test_batches_that_threads_copy_to_cuda_survive_a_slow_consumer(count, transform):
    ids = tt.Ragged(torch.arange(300_000), torch.arange(3001) * 100)
    data, load = {"x": torch.rand(3000, 64), "ids": ids}, torch.randn(2048, 2048, device="cuda")

    def sums(**options):
        for batch in tt.iter_batches(data, 64, shuffle=True, generator=seeded(), **options):
            load @ load  # the batch is freed long before the stream gets to read it
            yield batch["x"].max(), batch["ids"].values.sum(), batch["ids"].offsets.sum()

    found = list(sums(device="cuda", threads=count, transform=transform))
    assert found[0][2].is_cuda
    assert_equal(tt.to(found, "cpu"), list(sums()))


@needs_cuda
def test_a_transform_works_on_the_stream_of_the_loop():
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        seen = tt.iter_batches(X, 8, threads=2, transform=lambda _: torch.cuda.current_stream())
        assert list(seen) == [stream] * 5
