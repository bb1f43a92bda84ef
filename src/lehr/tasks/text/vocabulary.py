"""Tokenizers: a published one, or WordPiece trained on the user's text."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from torch import Tensor

from lehr.errors import InputError
from lehr.tasks.text import hub
from lehr.tasks.text.extra import quiet_transformers

_TO_CONVERT = ("vocab.json", "sentencepiece.bpe.model", "spm.model", "spiece.model")
TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", *_TO_CONVERT)
_SPELLINGS = {
    "pad": ("[PAD]", "<pad>"),
    "unk": ("[UNK]", "<unk>"),
    "cls": ("[CLS]", "<s>"),
    "sep": ("[SEP]", "</s>"),
    "mask": ("[MASK]", "<mask>"),
}
_LONG_WORD = re.compile(r"(?<![^\s!-/:-@\[-`{-~])[^\s!-/:-@\[-`{-~\u3000-\u303f\u4e00-\u9fff]{101}")
"""Punctuation and Chinese characters part words."""
_SPECIAL_TOKENS = [spellings[0] for spellings in _SPELLINGS.values()]


class SpecialIds(NamedTuple):
    pad: int
    unk: int
    cls: int
    sep: int
    mask: int

    @staticmethod
    def of(tokenizer: Tokenizer) -> "SpecialIds":
        """Find them under BERT's or RoBERTa's spellings. MPNet has both, and marks the one that it uses as special."""
        ids, marked = [], tokenizer.get_added_tokens_decoder()
        for spellings in _SPELLINGS.values():
            found = [id_ for id_ in map(tokenizer.token_to_id, spellings) if id_ is not None]
            if not found:
                raise InputError(f"the tokenizer has no {spellings[0]} token, which masked language modelling needs.")
            ids.append(min(found, key=lambda id_: id_ not in marked))
        return SpecialIds(*ids)


def ordinary_tokens(tokenizer: Tokenizer) -> Tensor:
    """(vocabulary,) true for the ids that may be masked or drawn: all but the special ones."""
    ids = list(tokenizer.get_vocab().values())
    ordinary = torch.zeros(max(ids) + 1, dtype=torch.bool)
    ordinary[ids] = True
    added = [id_ for id_, token in tokenizer.get_added_tokens_decoder().items() if token.special]
    ordinary[[*SpecialIds.of(tokenizer), *added]] = False
    return ordinary


def load_tokenizer(source: hub.Source) -> Tokenizer:
    """From a hub name, a model's folder, a tokenizer.json or a vocab.txt."""
    if (path := Path(source.name).expanduser()).is_file():
        source = hub.Source(str(path.parent))
    else:
        source = source.pinned(*TOKENIZER_FILES)
        path = source.require(*TOKENIZER_FILES)
    try:
        if path.name in _TO_CONVERT:
            tokenizer = _converted(source, path)
        elif path.suffix == ".json":
            tokenizer = Tokenizer.from_file(str(path))
        else:
            settings = hub.read_settings(source.find("tokenizer_config.json"))
            vocabulary = models.WordPiece.read_file(str(path))
            has_capitals = any(letter in vocabulary for letter in "AETАЕТΑΕΤ")  # Latin, Cyrillic or Greek
            lowercase = settings.get("do_lower_case", not has_capitals)
            tokenizer = _word_piece(vocabulary, lowercase, settings.get("strip_accents"))
    except InputError:
        raise
    except Exception as error:  # the library raises nothing more specific
        raise InputError(f"{path} is not a tokenizer: {error}.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _converted(source: hub.Source, path: Path) -> Tokenizer:
    for companion in ("merges.txt", "tokenizer_config.json", "special_tokens_map.json", "config.json"):
        source.find(companion)
    with quiet_transformers(f"a tokenizer that comes as {path.name}") as transformers:
        return transformers.AutoTokenizer.from_pretrained(path.parent).backend_tokenizer


def train_tokenizer(texts: Iterable[str], size: int, lowercase: bool) -> Tokenizer:
    """Learn a WordPiece vocabulary, which is the same every time.

    The library breaks ties between merges by token id, and numbers the `##` letters in a random order. Giving it all
    letters beforehand, as if they were special tokens, fixes their ids.
    """
    sample = list(texts)
    learner = _word_piece({token: id_ for id_, token in enumerate(_SPECIAL_TOKENS)}, lowercase, strip_accents=False)
    has_long_words = any(_LONG_WORD.search(text) for text in sample)
    if has_long_words:
        _cut_long_words(learner)
    letters = sorted(set(learner.normalizer.normalize_str("".join(set().union(*sample)))) - {" "})
    inner = [f"##{letter}" for letter in letters if len(learner.pre_tokenizer.pre_tokenize_str(f"a{letter}")) == 1]
    fixed = [*_SPECIAL_TOKENS, *letters, *inner]
    learner.train_from_iterator(
        sample, trainers.WordPieceTrainer(vocab_size=size, special_tokens=fixed, show_progress=False)
    )
    tokenizer = _word_piece(learner.get_vocab(with_added_tokens=False), lowercase, strip_accents=False)
    if has_long_words:
        _cut_long_words(tokenizer)
    return tokenizer


def _cut_long_words(tokenizer: Tokenizer) -> None:
    """WordPiece gives one [UNK] for a word of over 100 letters, or with a letter that it lacks. Thai has no spaces."""
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [tokenizer.pre_tokenizer, pre_tokenizers.Split(Regex(".{1,24}"), "isolated")]
    )


def _word_piece(vocabulary: dict[str, int], lowercase: bool, strip_accents: bool | None) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    special = SpecialIds.of(tokenizer)
    tokenizer.add_special_tokens([tokenizer.id_to_token(id_) for id_ in special])
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", special.sep), ("[CLS]", special.cls))
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer
