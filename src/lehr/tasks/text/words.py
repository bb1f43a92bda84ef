"""Where words begin, for masking whole ones. Whatever the tokenizer, a word is what BERT's takes for one.

The token store marks the pieces that a tokenizer cuts a text into before it looks up tokens. For WordPiece those are
the words. SentencePiece cuts only at spaces, or nowhere, and neither it nor a byte-level one parts Chinese characters.
"""

import re
import string
import unicodedata

import torch
from tokenizers import Tokenizer, decoders, models
from torch import Tensor

_SPACES = ("▁", "Ġ")
_CHINESE_FIRST_BYTES = tuple("äåæçèé")
"""0xE4 to 0xE9, as byte-level tokens spell them."""


class WordEdges:
    def __init__(self, tokenizer: Tokenizer) -> None:
        tokens = [tokenizer.id_to_token(id_) or " " for id_ in range(max(tokenizer.get_vocab().values()) + 1)]
        opens = closes = [False] * len(tokens)
        if isinstance(tokenizer.decoder, decoders.ByteLevel):
            opens = [token.startswith(("Ġ", *_CHINESE_FIRST_BYTES)) for token in tokens]
        elif not isinstance(tokenizer.model, models.WordPiece):
            tokens = [re.sub(r"^<(0x..|unk)>$", "x", token) for token in tokens]  # these stand for letters
            opens = [token[0] == "▁" or _stands_alone(token[0]) for token in tokens]
            closes = [_stands_alone(token[-1]) for token in tokens]
        self.opens, self.closes = torch.tensor(opens), torch.tensor(closes)
        self.is_space = torch.tensor([token in _SPACES for token in tokens])

    def starts(self, ids: Tensor, stored_starts: Tensor) -> Tensor:
        """(batch, length). A token that is only a space belongs to the word after it."""
        before = ids.roll(1, 1)
        return stored_starts | ((self.opens[ids] | self.closes[before]) & ~self.is_space[before])


def _stands_alone(character: str) -> bool:
    is_punctuation = character in string.punctuation or unicodedata.category(character).startswith("P")
    return is_punctuation or unicodedata.name(character, "").startswith("CJK")
