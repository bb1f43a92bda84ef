"""Where words begin, for masking whole ones. Whatever the tokenizer, a word is what BERT's takes for one.

SentencePiece cuts a text only at spaces, or nowhere. A byte-level tokenizer also cuts at digits and combining marks.
Neither parts Chinese characters. So their words are found in the text itself.
"""

import functools
import re
import string
import unicodedata
from collections.abc import Sequence

import numpy as np

_CHINESE = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f"


def word_starts(text: str, offsets: Sequence[tuple[int, int]]) -> np.ndarray:
    """(tokens,) from each token's span of characters. Spaces belong to the word after them."""
    word_ends = np.array([word.end() for word in _word().finditer(text)], np.int64)
    starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
    first, last = word_ends.searchsorted([starts, np.maximum(starts, ends - 1)], "right")
    return first != np.append(-1, last)[:-1]


@functools.cache
def _word() -> re.Pattern[str]:
    marks = "".join(each for each in map(chr, range(2**16)) if unicodedata.category(each)[0] == "P")
    alone = re.escape(string.punctuation + marks) + _CHINESE
    return re.compile(rf"[{alone}]|[^\s{alone}]+")
