"""Running a call with the kernels and with the plain forms, and comparing the results."""

import contextlib
from unittest import mock

import numpy as np
import torch

import treetorch as tt
from treetorch._arrays import kernels


class Watched:
    """Stands for the extension, and notes for each leaf whether a kernel did the work."""

    def __init__(self, compiled):
        self.compiled, self.outcomes = compiled, {name: [] for name in KERNELS}

    def _attempt(self, name, *args):
        results, declined = getattr(self.compiled, name)(*args)
        self.outcomes[name] += [place not in declined for place in range(len(results))]
        return results, declined

    def _result(self, name, result):
        self.outcomes[name].append(result is not None)
        return result

    def gather(self, *args):
        return self._attempt("gather", *args)

    def Batches(self, leaves, positions, total, bounds, finish, build, structure):  # noqa: N802
        declined = []

        def note_and_finish(attempt, start, stop):
            declined.extend(attempt[1])
            finish(attempt, start, stop)

        def note_and_build(structure, results):
            self.outcomes["gather"] += [place not in declined for place in range(len(results))]
            declined.clear()
            return build(structure, results)

        return self.compiled.Batches(
            leaves, positions, total, bounds, note_and_finish, note_and_build, structure
        )

    def gather_segments(self, *args):
        return self._result("segments", self.compiled.gather_segments(*args))

    def join(self, *args):
        return self._attempt("join", *args)

    def shuffle(self, *args):
        return self._result("shuffle", self.compiled.shuffle(*args))

    def runs_of(self, *args):
        return self._result("runs", self.compiled.runs_of(*args))

    def number_pieces(self, *args):
        return self._result("pieces", self.compiled.number_pieces(*args))

    def advise(self, *args):
        self.outcomes["advise"].append(self.compiled.advise(*args))
        return self.outcomes["advise"][-1]

    def interleave(self, *args):
        self.outcomes["matrix"].append(self.compiled.interleave(*args))
        return self.outcomes["matrix"][-1]

    def write(self, *args):
        self.outcomes["write"].append(self.compiled.write(*args))
        return self.outcomes["write"][-1]

    def measure(self, samples):
        sequences = self.compiled.measure(samples)
        if sequences is None:
            self.outcomes["pad"].append(False)
            return None

        def padded(*args):
            batch = sequences.padded(*args)
            self.outcomes["pad"].append(batch is not None)
            return batch

        known = {name: getattr(sequences, name) for name in ("lengths", "dtype", "ndim")}
        return mock.Mock(padded=padded, **known)


KERNELS = (
    "gather",
    "segments",
    "join",
    "pad",
    "write",
    "shuffle",
    "runs",
    "pieces",
    "advise",
    "matrix",
)


@contextlib.contextmanager
def watching():
    with mock.patch.object(kernels, "_compiled", Watched(kernels._compiled)) as watched:
        yield watched.outcomes


def without_kernels():
    return mock.patch.object(kernels, "_compiled", None)


def outcome_of(call):
    try:
        return call()
    except (tt.TreeError, TypeError, ValueError) as error:
        return f"{type(error).__name__}: {error}"


def bytes_of(array):
    if isinstance(array, np.ndarray):
        return array.tobytes()
    dense = array.detach().to_dense().resolve_conj().resolve_neg()
    return dense.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8).tolist()


def assert_identical(actual, expected):
    """The same structure, classes, dtypes, shapes and bytes."""
    (found, structure), (wanted, same_structure) = map(tt.tree.flatten, (actual, expected))
    assert structure == same_structure, (actual, expected)
    for left, right in zip(found, wanted, strict=True):
        assert type(left) is type(right), (left, right)
        if isinstance(left, torch.Tensor | np.ndarray):
            assert (left.dtype, left.shape) == (right.dtype, right.shape)
            assert getattr(left, "requires_grad", None) == getattr(right, "requires_grad", None)
            assert getattr(left, "is_meta", False) or bytes_of(left) == bytes_of(right)
        else:
            assert repr(left) == repr(right)


def ran(kernel, call):
    """Hold the result or the error to the plain form's. For each leaf, whether `kernel` did it."""
    with watching() as outcomes:
        actual = outcome_of(call)
    with without_kernels():
        assert_identical(actual, outcome_of(call))
    return outcomes[kernel]


def always_ran(kernel, call):
    outcomes = ran(kernel, call)
    return bool(outcomes) and all(outcomes)
