"""`truncate`, `keep`, `dtype` and `mask` mean the same in every verb that pads."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np
import pydantic
import pytest
import torch
from helpers import assert_equal, batches_of, tree_error
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict
from torch.utils.data import DataLoader
from transformers import BatchEncoding

import treetorch as tt

R, T = tt.Ragged.from_rows, torch.tensor


def of_loader(make):
    return lambda rows, pad: next(tt.iter_batches(make(rows), 99, pad=pad))


def in_pieces(make):
    return lambda rows: [{"x": make([row])} for row in rows]


def as_shards(make):
    return lambda rows: tt.data.Shards(in_pieces(make)(rows))


def as_views(rows):
    return tt.data.Shards(tt.data.Subset(tree, [0]) for tree in in_pieces(R)(rows))


VERBS = {
    "collate": lambda rows, pad: tt.collate([{"x": row} for row in rows], pad=pad),
    "collate NumPy": lambda rows, pad: tt.collate([{"x": row.numpy()} for row in rows], pad=pad),
    "stack": lambda rows, pad: tt.stack([{"x": row} for row in rows], pad=pad),
    "cat": lambda rows, pad: tt.cat(in_pieces(torch.stack)(rows), pad=pad),
    "cat NumPy": lambda rows, pad: tt.from_numpy(tt.cat(in_pieces(np.stack)(rows), pad=pad)),
    "cat Ragged": lambda rows, pad: tt.cat(in_pieces(R)(rows), pad=pad),
    "all_gather": lambda rows, pad: tt.distributed.all_gather({"x": R(rows)}, pad=pad),
    "Ragged": of_loader(lambda rows: {"x": R(rows)}),
    "NumPy Ragged": of_loader(lambda rows: {"x": tt.to_numpy(R(rows))}),
    "jagged": of_loader(lambda rows: {"x": R(rows).to_nested()}),
    "Column": of_loader(lambda rows: {"x": tt.Column(rows)}),
    "Shards": of_loader(as_shards(R)),
    "Shards of views": of_loader(as_views),
    "rebatch": lambda rows, pad: next(tt.rebatch(in_pieces(R)(rows), 99, pad=pad)),
}
options = st.builds(
    lambda *parts: {name: value for part in parts for name, value in part.items()},
    st.sampled_from([{}, {"truncate": 3}, {"truncate": 2, "keep": "end"}]),
    st.sampled_from([{}, {"multiple_of": 4}, {"length": 6}]),
    st.sampled_from([{}, {"side": "left"}]),
    st.sampled_from([{}, {"dtype": torch.int64}, {"dtype": torch.float32}]),
    st.sampled_from([{}, {"mask": "seen"}]),
)


def expected_of(rows, given):
    n = given.get("truncate", 99)
    rows = [row[-n:] if "keep" in given else row[:n] for row in rows]
    width = given.get("length", max(map(len, rows)))
    width += -width % given.get("multiple_of", 1)
    batch = torch.full(
        (len(rows), width, *rows[0].shape[1:]), -1, dtype=given.get("dtype", rows[0].dtype)
    )
    mask = torch.zeros(len(rows), width, dtype=torch.bool)
    for padded, seen, row in zip(batch, mask, rows, strict=True):
        part = slice(width - len(row), None) if "side" in given else slice(len(row))
        padded[part], seen[part] = row, True
    return {"x": batch, "seen": mask} if "mask" in given else {"x": batch}


@pytest.mark.parametrize("verb", VERBS)
@settings(max_examples=40)
@given(st.lists(st.integers(0, 5), max_size=3), options, st.sampled_from([(), (2,)]))
def test_every_verb(verb, lengths, given, rest):
    rows = [torch.randint(9, (length, *rest), dtype=torch.int16) for length in [*lengths, 1]]
    assert_equal(VERBS[verb](rows, tt.Pad(-1, **given)), expected_of(rows, given))


@given(st.lists(st.integers(0, 5), max_size=3), options)
def test_lists_and_their_lengths(lengths, given):
    rows = [torch.randint(9, (length,)) for length in [*lengths, 1]]
    lists, pad = [row.tolist() for row in rows], tt.Pad(-1, **given)
    batch, sizes = tt.collate([{"x": row} for row in lists], pad=pad, return_lengths=True)
    assert_equal(batch, expected_of(rows, given))
    assert_equal(next(tt.iter_batches({"x": tt.Column(lists)}, 9, pad=pad)), batch)
    for sample, row in zip(tt.uncollate(batch, lengths=sizes), lists, strict=True):
        assert (
            len(sample["x"]) == min(len(row), given.get("truncate", 9)) and (sample["x"] >= 0).all()
        )
        assert "mask" not in given or sample["seen"].tolist() == [True] * len(sample["x"])


@pytest.mark.parametrize("shuffle_buffer", [None, 3])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_stream_of_arrays_is_truncated_once(shuffle_buffer, side):
    pieces = [torch.arange(1, n + 1).repeat(3, 1) + 10 * n for n in (5, 1, 4, 2)]
    keep = "start" if side == "left" else "end"
    pad = tt.Pad(0, side=side, truncate=3, keep=keep, multiple_of=4, dtype=torch.int16)
    rows = tt.cat(tt.rebatch(pieces, 2, shuffle_buffer=shuffle_buffer, pad=pad))
    assert sorted(rows.tolist()) == sorted(tt.cat(pieces, pad=pad).tolist())
    call = lambda: list(tt.rebatch([{"x": x} for x in pieces], 2, pad=tt.Pad(mask="seen")))  # noqa: E731
    tree_error(call, "cannot get a mask", path=("x",))


def test_images_are_cut_and_masked_in_two_dimensions():
    images = [torch.rand(3, 5, 2) + 1, torch.rand(3, 2, 7) + 1]
    pad = tt.Pad(0, dim=(-1, 1), truncate=(6, 4), keep="end", mask="seen")
    names = ("collate", "stack", "cat", "Column")
    batches = [VERBS[name](images, pad) for name in names]
    batch, lengths = tt.collate([{"x": x.tolist()} for x in images], pad=pad, return_lengths=True)
    for found in (*batches, tt.to(batch, torch.float32, floating_only=True)):
        assert_equal(found["x"][0, :, :, :2], images[0][:, 1:])
        assert_equal(found["x"][1, :, :2], images[1][:, :, 1:])
        assert_equal(found["seen"], found["x"][:, 0] > 0)
    assert [x["seen"].shape for x in tt.uncollate(batch, lengths=lengths)] == [(4, 2), (2, 6)]
    frames = next(
        tt.iter_batches(
            {"x": R([torch.ones(1, 7), torch.ones(5, 7)])},
            2,
            pad=tt.Pad(dim=(0, 1), truncate=3, multiple_of=4, mask="seen"),
        )
    )
    assert frames["x"].sum((1, 2)).tolist() == [3, 9] and torch.equal(
        frames["seen"], frames["x"] > 0
    )


def test_lists_in_a_list_are_cut_before_they_are_evened():
    samples = [{"x": [[1, 2, 3], [4]]}]
    assert tt.collate(samples, pad=tt.Pad(dim=1, truncate=2, keep="end"))["x"].tolist() == [
        [[2, 3], [4, 0]]
    ]
    tree_error(lambda: tt.collate(samples, pad=tt.Pad(dim=1, mask="seen")), "one size a sample")


def test_grouping_counts_what_is_left():
    data = {"x": R([[1] * 50, [2], [3] * 4, [4]])}
    loader = tt.BatchLoader(data, pad=tt.Pad(truncate=4), group_by="x", max_tokens=8)
    assert [batch["x"].tolist() for batch in loader] == [[[1] * 4, [3] * 4], [[2], [4]]]
    assert (
        len(tt.BatchLoader(data, pad=tt.Pad(dim=-1, truncate=4), group_by="x", max_tokens=8)) == 2
    )
    frames, narrow = R([torch.ones(4, 9)] * 4), tt.Pad(dim=1, truncate=1)
    assert len(tt.BatchLoader(frames, pad=narrow, group_by=(), max_tokens=8)) == 2


@given(
    st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), min_size=1, max_size=40),
    st.integers(40, 200),
    st.sampled_from([0, None]),
)
def test_grouping_by_several_fields(lengths, max_tokens, pad):
    fields = [tt.Ragged(torch.ones(sum(x)), np.cumsum([0, *x])) for x in zip(*lengths, strict=True)]
    data = {"chosen": fields[0], "rejected": fields[1], "n": torch.arange(len(lengths))}
    options = {"group_by": ["chosen", "rejected"], "pad": pad}
    sums = [sum(lengths[n]) for batch in tt.BatchLoader(data, 3, **options) for n in batch["n"]]
    assert sums == sorted(map(sum, lengths), reverse=True) or max(sums) > 32  # a bucket has several
    batches = list(tt.BatchLoader(data, max_tokens=max_tokens, shuffle=True, **options))
    assert sorted(n for batch in batches for n in batch["n"].tolist()) == list(range(len(lengths)))
    for batch in batches:
        tokens = tt.tree.leaves([batch["chosen"], batch["rejected"]])
        assert sum(map(torch.numel, tokens)) <= max_tokens


@pytest.mark.parametrize("verb", [name for name in VERBS if name != "jagged"])
def test_a_token_file_gives_labels(verb):
    rows = [T([60_000, 1], dtype=torch.uint16), T([2], dtype=torch.uint16)]
    batch = VERBS[verb](rows, tt.Pad(-100, dtype=torch.int64))
    assert_equal(batch["x"], T([[60_000, 1], [2, -100]]))
    tree_error(lambda: VERBS[verb](rows, tt.Pad(dtype=torch.int16)), "does not fit", path=("x",))
    floats = [torch.ones(2), torch.ones(1)]
    tree_error(
        lambda: VERBS[verb](floats, tt.Pad(dtype=torch.int64)), "cut off fractions", path=("x",)
    )


def test_one_number_a_sample_is_cast_only_by_name():
    data = {
        "x": R([[1], [2, 3]]),
        "y": T([1, 0], dtype=torch.int8),
        "w": T([0.5, 1]),
        "name": ["a", "b"],
    }
    wide = tt.Pad(dtype=torch.int64, mask="seen")
    verbs = [
        lambda pad: tt.collate(tt.uncollate(data), pad=pad),
        lambda pad: tt.cat([data], pad=pad),
        lambda pad: next(tt.iter_batches(data, 2, pad=pad)),
    ]
    for verb in verbs:
        for pad, dtype in ((wide, torch.int8), ({"x": wide, "y": wide}, torch.int64)):
            batch = verb(pad)
            assert (batch["y"].dtype, batch["w"].tolist(), batch["name"]) == (
                dtype,
                [0.5, 1],
                ["a", "b"],
            )
            assert batch["seen"].tolist() == [[True, False], [True, True]]


@dataclasses.dataclass(frozen=True)
class Record:
    ids: object
    seen: object = None


class Named(NamedTuple):
    seen: object
    ids: object


class Model(pydantic.BaseModel):
    ids: object
    seen: object = None


HOLDERS = {
    "dict with None": lambda ids: {"seen": None, "ids": ids},
    "OrderedDict": lambda ids: collections.OrderedDict(ids=ids),
    "BatchEncoding": lambda ids: BatchEncoding({"ids": ids}),
    "TensorDict": lambda ids: TensorDict({"ids": ids}, ids.shape[:-1]),
    "dataclass": Record,
    "named tuple": lambda ids: Named(None, ids),
    "pydantic": lambda ids: Model(ids=ids),
}


@pytest.mark.parametrize("make", HOLDERS.values(), ids=HOLDERS)
def test_the_mask_goes_beside_its_field(make):
    pad = {"ids": tt.Pad(length=3, mask="seen")}
    sample = {"a": T(1), "text": make(T([5, 6])), "z": T(2)}
    rows = {"a": T([1]), "text": make(T([[5, 6]])), "z": T([2])}
    batches = [tt.collate([sample], pad=pad), tt.cat([rows], pad=pad)]
    for batch in (
        *batches,
        *tt.BatchLoader(rows, 1, pad=pad),
        *tt.BatchLoader(rows, 1, pad=pad, device="cpu"),
    ):
        text = batch["text"]
        get = text.__getitem__ if hasattr(text, "keys") else text.__getattribute__
        assert type(text) is type(sample["text"]) and (batch["a"], batch["z"]) == (1, 2)
        assert (get("ids").tolist(), get("seen").tolist()) == ([[5, 6, 0]], [[True, True, False]])


def test_fields_share_a_mask_if_they_agree():
    pad = tt.Pad(mask="seen")
    sample = {"ids": [1, 2], "types": [0, 0], "answer": {"ids": [3]}}
    batch = tt.collate([sample], pad=pad)
    assert (batch["seen"].shape, batch["answer"]["seen"].shape) == ((1, 2), (1, 1))
    call = lambda: tt.collate([{**sample, "types": [0]}], pad=pad)  # noqa: E731
    tree_error(call, "different masks 'seen'", "['ids']", path=("types",))


def test_a_mask_without_room():
    ids, pad = R([[1]]), tt.Pad(mask="seen")
    tree_error(
        lambda: tt.BatchLoader({"ids": ids, "seen": ids}, 1, pad={"ids": pad}), "has a field"
    )
    for data in (ids, [ids], (ids,)):
        tree_error(lambda: tt.BatchLoader(data, 1, pad=pad), "no room", "in a dict")  # noqa: B023
    tree_error(lambda: tt.cat([Record(ids)], pad=tt.Pad(mask="other")), "field 'other' is None")
    with pytest.raises(ValueError, match="a field to go beside"):
        ids.padded(pad)
    with pytest.raises(ValueError, match="dimension 0"):
        tt.stack([{"x": T([1])}], dim=1, pad=pad)


def collate_with_mask(samples):
    return tt.collate(samples, pad=tt.Pad(mask="seen"))


@pytest.mark.slow
def test_a_worker_shares_the_mask():
    [batch] = batches_of(
        DataLoader([{"x": [1]}, {"x": [2, 3]}], 2, collate_fn=collate_with_mask, num_workers=1)
    )
    assert batch["seen"].tolist() == [[True, False], [True, True]] and batch["seen"].is_shared()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"truncate": 0}, "truncate must be at least 1"),
        ({"truncate": (1, 2)}, "one size for each dim"),
        ({"truncate": 1, "keep": "middle"}, "keep must be one of"),
        ({"keep": "end"}, "no effect without truncate"),
        ({"dtype": np.int64}, "dtype must be one of torch's"),
        ({"mask": True}, "mask must be the name"),
    ],
)
def test_bad_options(given, cause):
    with pytest.raises((TypeError, ValueError), match=f"^Pad: .*{cause}"):
        tt.Pad(**given)


def test_a_pad_shows_what_it_was_given():
    assert repr(tt.Pad(-1, truncate=2, mask="seen")) == "Pad(value=-1, truncate=2, mask='seen')"
