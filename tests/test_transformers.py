"""Real tokenizer output and model output."""

import pytest
import torch
from helpers import assert_equal, seeded, tree_error
from tiny_bert import TEXTS, new_model, new_tokenizer

import treetorch as tt

TOKENIZER = new_tokenizer()
PAD = {"input_ids": TOKENIZER.pad_token_id, "attention_mask": 0}


def encode(texts, **options):
    return TOKENIZER(texts, padding=True, return_tensors="pt", **options)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("multiple", [None, 4])
def test_padding_equals_the_tokenizers_own(side, multiple):
    samples = [TOKENIZER(text, return_token_type_ids=False) for text in TEXTS]
    batch = tt.collate(samples, pad=PAD, pad_side=side, pad_to_multiple_of=multiple)
    expected = encode(
        TEXTS, padding_side=side, pad_to_multiple_of=multiple, return_token_type_ids=False
    )
    assert type(batch) is type(expected)
    assert_equal(dict(batch), dict(expected))


def test_word_ids_follow_their_rows():
    encoded = encode(TEXTS)
    order = torch.randperm(4, generator=seeded()).tolist()
    parts = tt.split(encoded, 2)
    for result, rows in [
        (tt.to(encoded, "meta"), range(4)),
        (tt.to(encoded, torch.int32), range(4)),
        (tt.tree.map(torch.clone, encoded), range(4)),
        (tt.index(encoded, [3, 1]), [3, 1]),
        (tt.index(encoded, slice(2, None)), [2, 3]),
        (tt.cat(parts[::-1]), [2, 3, 0, 1]),
        (next(tt.iter_batches(encoded, 3, shuffle=True, generator=seeded())), order[:3]),
        (tt.index(encoded, 1), [1]),
        (tt.uncollate(encoded)[2], [2]),
    ]:
        assert [result.word_ids(i) for i in range(len(rows))] == list(map(encoded.word_ids, rows))


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: tt.index(x, (slice(1, None), slice(1, None))),
        lambda x: tt.stack([x, x]),
        lambda x: tt.tree.map(lambda leaf: leaf.flip(0), x),
        lambda x: tt.cat([x, x], dim=1),
        lambda x: tt.tree.map(lambda leaf: leaf[1:], x),
        lambda x: tt.collate([TOKENIZER(text) for text in TEXTS], pad=0, pad_side="left"),
    ],
)
def test_word_ids_are_dropped_where_they_cannot_follow(operation):
    with pytest.raises(ValueError, match="not available"):
        operation(encode(TEXTS)).word_ids(0)


def test_assigning_would_leave_word_ids_behind():
    encoded = encode(TEXTS)
    tree_error(lambda: tt.assign_(encoded, [0], tt.index(encoded, [1])), "plain dict")
    assert_equal(dict(encoded), dict(encode(TEXTS)))


@torch.no_grad()
def test_model_outputs_of_different_lengths_join():
    model, labels = new_model(), torch.tensor([0, 1, 1, 0])

    def run(rows):
        return model(**encode(TEXTS[rows]), labels=labels[rows], output_hidden_states=True)

    outputs, whole = [run(slice(0, 3)), run(slice(3, 4))], run(slice(None))
    tree_error(lambda: tt.cat(outputs, pad=0), 'scalars="stack"', path=("loss",))
    tree_error(lambda: tt.cat(outputs, scalars="stack"), "pad=", path=("hidden_states", 0))
    joined = tt.cat(outputs, pad=0, scalars="stack")
    assert type(joined) is type(whole) and joined.attentions is None
    assert list(joined) == list(whole)
    torch.testing.assert_close(joined.logits, whole.logits)
    torch.testing.assert_close(joined.loss @ torch.tensor([0.75, 0.25]), whole.loss)
    for state, short in zip(joined.hidden_states, outputs[0].hidden_states, strict=True):
        assert_equal(state[:3], torch.nn.functional.pad(short, (0, 0, 0, 4)))
