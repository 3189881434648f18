import io
import itertools
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import transformers
from helpers import assert_equal, tree_error
from hypothesis import given, settings
from hypothesis import strategies as st
from leaves import in_python
from torch.nn.functional import scaled_dot_product_attention

import treetorch as tt
from treetorch.data import Packs

R = tt.Ragged.from_rows
some_lengths = st.lists(st.integers(0, 6) | st.integers(0, 40), max_size=30)


def documents(lengths):
    """Token `k` of document `n` is `100 * n + k + 1`."""
    rows = [[100 * n + k + 1 for k in range(length)] for n, length in enumerate(lengths)]
    values = torch.tensor([token for row in rows for token in row], dtype=torch.int64)
    return rows, tt.Ragged(values, np.cumsum([0, *lengths]))


def all_of(packs):
    return tt.index(packs, slice(None))


def pieces_in(batch):
    """For each pack, the tokens of each piece. It checks all else that the batch says of them."""
    packs, fields = [], [batch.data["ids"], batch.positions, batch.segments, batch.data["n"]]
    for tokens, positions, segments, numbers, names in zip(
        *map(in_python, fields), batch.data["name"], strict=True
    ):
        pieces = [
            [x for x, s in zip(tokens, segments, strict=True) if s == n + 1]
            for n in range(len(numbers))
        ]
        spans = [*pieces, [0] * segments.count(0)]
        assert tokens == [token for span in spans for token in span]
        assert positions == [place for span in spans for place in range(len(span))]
        assert numbers == [piece[0] // 100 for piece in pieces] == list(map(int, names))
        packs.append(pieces)
    return packs


def packed(lengths, length, **options):
    rows, ids = documents(lengths)
    data = {"ids": ids, "n": torch.arange(len(rows)), "name": tt.Column(map(str, range(len(rows))))}
    batch = all_of(Packs(data, length, **options))
    assert batch.data["ids"].shape[1] == length
    assert batch.positions.dtype == batch.segments.dtype == torch.int64
    return rows, pieces_in(batch)


@settings(max_examples=200)
@given(some_lengths, st.integers(1, 45), st.sampled_from(["split", "truncate"]))
def test_best_fit_is_the_plain_algorithm(lengths, length, long):
    rows, packs = packed(lengths, length, long=long)
    rows = [row[:length] for row in rows] if long == "truncate" else rows
    pieces = [row[start : start + length] for row in rows for start in range(0, len(row), length)]
    assert sorted(piece for pack in packs for piece in pack) == sorted(pieces)
    rooms = []
    for size in sorted(map(len, pieces), reverse=True):
        rooms += [length] * (max(rooms, default=0) < size)
        rooms[rooms.index(min(room for room in rooms if room >= size))] -= size
    assert sorted(length - sum(map(len, pack)) for pack in packs) == sorted(rooms)


@given(some_lengths, st.integers(1, 45), st.sampled_from(["error", "split", "truncate"]))
def test_cutting_keeps_the_order(lengths, length, long):
    rows, packs = packed(lengths, length, fit="cut", long=long)
    tokens = [token for row in rows for token in (row[:length] if long == "truncate" else row)]
    chunks = [tokens[start : start + length] for start in range(0, len(tokens), length)]
    by_document = [itertools.groupby(chunk, lambda token: token // 100) for chunk in chunks]
    assert packs == [[list(piece) for _, piece in pieces] for pieces in by_document]


def test_packs_are_nearly_full_whatever_their_length():
    lengths = np.random.default_rng(0).lognormal(5, 1, 20_000).astype(int)
    for length in (256, 2048, 2**17):
        ids = tt.Ragged(np.broadcast_to(np.int8(1), lengths.sum()), np.append(0, lengths.cumsum()))
        assert len(Packs(ids, length, long="split")) <= lengths.sum() / length * 1.005 + 1


def test_a_huge_document_is_read_in_pieces():
    ids = tt.Ragged(np.broadcast_to(np.uint16(7), 10**12), [0, 5, 10**12])
    for data in (ids, tt.data.Subset(tt.data.Shards([ids, ids]), [3, 0])):
        batch = next(iter(tt.BatchLoader(Packs(data, 8, fit="cut"), 2, shuffle=True)))
        assert batch.data.tolist() == [[7] * 8] * 2
    tree_error(lambda: Packs(ids, 8, long="split"), "cannot be served", 'fit="cut"')


@dataclass
class Sample:
    input_ids: object
    labels: object
    vectors: object
    source: str = "web"


def test_each_field_has_its_fill_and_dtype():
    ids = tt.Ragged(np.array([5, 6, 60_000], np.uint16), [0, 2, 3])
    data = Sample(ids, ids, tt.Ragged(torch.ones(3, 2), [0, 2, 3]))
    batch = all_of(Packs(data, 4, pad={"labels": tt.Pad(-100, dtype=torch.int64)}))
    assert type(batch.data) is Sample and batch.data.source == "web"
    assert_equal(batch.data.input_ids, torch.tensor([[5, 6, 60_000, 0]], dtype=torch.uint16))
    assert_equal(batch.data.labels, torch.tensor([[5, 6, 60_000, -100]]))
    assert batch.data.vectors.tolist() == [[[1, 1], [1, 1], [1, 1], [0, 0]]]
    assert_equal(batch.causal_lm()["input_ids"], torch.tensor([[5, 6, 60_000, 0]]))
    assert_equal(batch.causal_lm()["labels"], torch.tensor([[-100, 6, -100, -100]]))


def test_offsets_and_the_attention_mask():
    batch = all_of(Packs(R([[1, 1, 1], [2, 2], [3], [4, 4, 4, 4]]), 4))
    assert batch.data.tolist() == [[4, 4, 4, 4], [1, 1, 1, 3], [2, 2, 0, 0]]
    assert_equal(batch.offsets(), torch.tensor([0, 4, 7, 8, 10, 12], dtype=torch.int32))
    vectors = torch.randn(3, 2, 4, 5)
    pieces = vectors.transpose(0, 1).flatten(1, 2).split(batch.offsets().diff().tolist(), 1)
    for causal in (True, False):
        mask = batch.attention_mask(causal)
        assert (mask.shape, mask.dtype) == ((3, 1, 4, 4), torch.bool)
        together = scaled_dot_product_attention(vectors, vectors, vectors, mask)
        alone = [scaled_dot_product_attention(x, x, x, is_causal=causal) for x in pieces]
        torch.testing.assert_close(together.transpose(0, 1).flatten(1, 2), torch.cat(alone, 1))


def test_a_batch_is_a_tree_like_any_other():
    packs = Packs({"ids": R([[1, 1], [2], [3, 3]]), "y": torch.arange(3)}, 3)
    batch = all_of(packs)
    tt.tree.assert_close(tt.cat(tt.iter_batches(packs, 1)), batch)
    moved = [batch.to("meta"), next(tt.iter_batches(packs, 2, device="meta"))]
    assert all(leaf.is_meta for leaf in tt.tree.leaves(moved))
    torch.save(batch, file := io.BytesIO())
    tt.tree.assert_close(torch.load(io.BytesIO(file.getvalue()), weights_only=True), batch)


def new_model(name, attention):
    sizes = {"vocab_size": 50, "num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 16}
    sizes.update(bos_token_id=1, eos_token_id=1, initializer_range=0.5)
    if name == "gpt2":
        config = transformers.GPT2Config(**sizes)
    else:
        config = transformers.LlamaConfig(**sizes, intermediate_size=32)
    return transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation=attention
    ).eval()


@pytest.mark.slow
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("name", ["gpt2", "llama"])
@pytest.mark.parametrize("has_prompts", [False, True])
def test_a_causal_model_gives_the_loss_of_the_documents_one_by_one(name, attention, has_prompts):
    model = new_model(name, attention)
    ids = R([torch.randint(50, (length,)) for length in (9, 4, 1, 7, 16, 5, 1, 3, 6)])
    labels = tt.Ragged(ids.values.masked_fill(ids.positions() < 2 * has_prompts, -100), ids.offsets)
    data = {"input_ids": ids, "labels": labels} if has_prompts else {"input_ids": ids}
    counts = [int((row[1:] != -100).sum()) for row in labels]
    alone = [
        model(x[None], labels=y[None]).loss * n
        for x, y, n in zip(ids, labels, counts, strict=True)
        if n
    ]
    expected = torch.autograd.grad(total := sum(alone), model.get_input_embeddings().weight)
    for batch_size in (1, 4):
        packs = Packs(data, 16, pad={"labels": -100} if has_prompts else 0)
        inputs = [batch.causal_lm() for batch in tt.iter_batches(packs, batch_size)]
        counted = [int((x["labels"] != -100).sum()) for x in inputs]
        loss = sum(model(**x).loss * n for x, n in zip(inputs, counted, strict=True) if n)
        assert sum(counted) == sum(counts)
        torch.testing.assert_close(loss, total)
        found = torch.autograd.grad(loss, model.get_input_embeddings().weight)
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    # Handed over in the obvious way, the documents do see each other.
    assert (model(inputs[0]["input_ids"]).logits - model(**inputs[0]).logits).abs().max() > 1


def test_the_fields_of_a_causal_model_by_name():
    ids = R([[5, 6, 7]])
    batch = all_of(Packs({"text": {"tokens": ids, "next": ids[:, :]}, "labels": torch.ones(1)}, 4))
    batch.data["text"]["next"] += 1
    inputs = batch.causal_lm("tokens", labels="text.next")
    assert (inputs["input_ids"].tolist(), inputs["labels"].tolist()) == (
        [[5, 6, 7, 0]],
        [[-100, 7, 8, -100]],
    )
    assert inputs["cu_seq_lens_q"].tolist() == [0, 3, 4] and inputs["max_length_k"] == 3
    assert all_of(Packs(ids, 3)).causal_lm()["labels"].tolist() == [[-100, 6, 7]]
    tree_error(batch.causal_lm, "Packed.causal_lm: 'input_ids' names 0 fields", "text.tokens")
    tree_error(lambda: batch.causal_lm("tokens"), "one integer a token", path=("labels",))


def test_an_old_transformers_is_refused(monkeypatch):
    batch = all_of(Packs(R([[1]]), 2))
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "4.53.3")
    with pytest.raises(RuntimeError, match="could attend to each other"):
        batch.causal_lm()


def test_padding_the_pieces_makes_no_tokens():
    ids = tt.Ragged(np.broadcast_to(np.uint16(7), 10**12), np.arange(10**5 + 1) * 10**7)
    data = {"ids": ids, "n": np.arange(10**5), "name": ["a"] * 10**5}
    assert len(tt.BatchLoader(Packs(data, 10**7), 1, pad=0, group_by="n")) == 10**5


def test_bad_data():
    ids = R([[1, 2], [3]])
    unlike = {"ids": ids, "tags": R([[1], [2, 3]])}
    tree_error(
        lambda: Packs(unlike, 4),
        "different lengths",
        "row 0 has 1 tokens, against 2",
        path=("tags",),
    )
    tree_error(lambda: Packs({"ids": tt.Column([[1], [2]])}, 4), "no Ragged to pack")
    tree_error(
        lambda: Packs({"ids": ids, "labels": ids}, 4), "could pass for a label", "'labels': -100"
    )
    tree_error(lambda: Packs({"ids": ids}, 4, pad=0.5), "does not fit", path=("ids",))
    tree_error(lambda: Packs({"ids": ids}, 4, pad={"id": 1}), "matches nothing")
    for pad in (None, {"ids": None}):
        tree_error(lambda: Packs({"ids": ids}, 4, pad=pad), "without a fill")  # noqa: B023
    for option in ({"side": "left"}, {"length": 4}, {"truncate": 1}, {"mask": "attention_mask"}):
        tree_error(lambda: Packs(ids, 4, pad=tt.Pad(**option)), "only a fill and a dtype")  # noqa: B023
    tree_error(lambda: Packs(ids, 10**15), "cannot be served")
    tree_error(lambda: tt.BatchLoader(Packs(R([[], []]), 4), 1), "the Packs has none")


def test_documents_that_became_shorter_are_noticed():
    ids = R([[1, 2], [3]])
    packs = Packs(ids, 2)
    ids.offsets[1] = 1
    tree_error(lambda: tt.index(packs, 0), "have become shorter")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"length": 0}, "length must be at least 1"),
        ({"length": 1}, "row 1 has 2 tokens, more than length=1"),
        ({"fit": "first"}, "fit must be one of"),
        ({"long": "drop"}, "long must be one of"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=f"^Packs: {cause}"):
        Packs(R([[3], [1, 2]]), **{"length": 4, **options})
