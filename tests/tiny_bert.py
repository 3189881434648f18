"""A real tokenizer and model, small enough to build on the spot."""

import tokenizers
from transformers import BertConfig, BertForSequenceClassification, PreTrainedTokenizerFast

WORDS = ["[UNK]", "a", "[PAD]", "cat", "dog", "##s", "sat", "ran"]
TEXTS = ["a cat sat", "dogs ran", "cats", "a dog sat a cats ran"]


def new_tokenizer():
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    core = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]", unk_token="[UNK]")


def new_model():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = BertConfig(vocab_size=len(WORDS), num_hidden_layers=1, pad_token_id=2, **sizes)
    return BertForSequenceClassification(config).eval()
