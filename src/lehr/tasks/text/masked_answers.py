"""What a masked language model says of a text: which tokens fill its masks, and how likely it is."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch
from tokenizers import Encoding, models
from torch import Tensor

from lehr.tasks.text.answering import Answer, Question
from lehr.tasks.text.documents import Document
from lehr.tasks.text.texts import encode_documents

if TYPE_CHECKING:
    from lehr.tasks.text.bert import MaskedLanguageModel

log = logging.getLogger(__name__)

_TOKENS_AT_ONCE = 4096
_MASKS_AT_ONCE = 128


class _OfMasks(Question):
    """A question that is answered by masking tokens. A text that is too long is not cut, as that would change it."""

    task: "MaskedLanguageModel"

    def __init__(self, task: "MaskedLanguageModel") -> None:
        super().__init__(task, task.encoder.most_tokens)
        self.tokenizer.no_truncation()
        self.sound_tokens = self.most_tokens if task.pretrained else task.corpus.seq_len

    def encoded(self, documents: Sequence[Document]) -> tuple[list[Encoding], dict[int, Answer]]:
        """The documents' tokens and, by each one's number, the answer for those that are too long."""
        encodings = encode_documents(documents, self.tokenizer)
        if any(self.sound_tokens < len(encoding) <= self.most_tokens for encoding in encodings):
            log.warning("The run was trained on at most %d tokens, so longer texts fare badly.", self.sound_tokens)
            self.sound_tokens = self.most_tokens  # once is enough
        return encodings, {
            number: f"has {len(encoding)} tokens, but the model has {self.most_tokens} positions."
            for number, encoding in enumerate(encodings)
            if len(encoding) > self.most_tokens
        }

    def log_chances(
        self, encodings: list[Encoding], masks: list[tuple[int, int]]
    ) -> Iterator[tuple[list[int], Tensor]]:
        """In pieces: some places in `masks`, and their (places, vocabulary) log-probabilities.

        Args:
            masks: the number of an encoding, and a position in it. Only that one is masked, if it is not already.
        """
        by_length = defaultdict(list)
        for place, (number, _) in enumerate(masks):
            by_length[len(encodings[number])].append(place)
        for length, places in by_length.items():
            size = max(1, min(_MASKS_AT_ONCE, _TOKENS_AT_ONCE // length))
            for piece in (places[start : start + size] for start in range(0, len(places), size)):
                texts = [encodings[masks[place][0]] for place in piece]
                ids, segments = torch.tensor([[text.ids, text.type_ids] for text in texts]).unbind(1)
                selected = torch.arange(length) == torch.tensor([[masks[place][1]] for place in piece])
                features = self.task.encoder(
                    ids.masked_fill(selected, self.task.special.mask), segments, None, selected
                )
                yield piece, self.task.encoder.logits(features).float().log_softmax(1).cpu()


class Filling(_OfMasks):
    """The `k` likeliest tokens for each mask and, `with_text`, the text that each makes."""

    title, columns = "Filled masks", ("label", "score", "mask")

    def __init__(self, task: "MaskedLanguageModel", k: int, with_text: bool) -> None:
        super().__init__(task)
        self.k, self.with_text = min(k, int(task.ordinary.sum())), with_text
        self.columns = (*self.columns, *["filled"] * with_text)  # type: ignore[assignment]
        self.mask = str(self.tokenizer.id_to_token(task.special.mask))
        self.tokenizer.encode_special_tokens = False

    def answers(self, documents: Sequence[Document]) -> list[Answer]:
        documents = [[text.replace("[MASK]", self.mask) for text in document] for document in documents]
        (encodings, answers), ordinary = self.encoded(documents), self.task.ordinary
        masks = [
            (number, position)
            for number, encoding in enumerate(encodings)
            for position, id_ in enumerate(encoding.ids)
            if id_ == self.task.special.mask and number not in answers
        ]
        found: dict[int, dict[int, list[tuple[str, float]]]] = defaultdict(dict)
        for places, log_chances in self.log_chances(encodings, masks):
            best = log_chances[:, : len(ordinary)].exp().where(ordinary, -1).topk(self.k)
            for place, ids, scores in zip(places, best.indices.tolist(), best.values.tolist(), strict=True):
                found[masks[place][0]][place] = list(zip(map(self._label, ids), scores, strict=True))
        answers |= {number: self._rows(documents[number], list(each.values())) for number, each in found.items()}
        no_mask = "has no [MASK] to fill in. Put one where a word is missing, or add ask=likelihood or ask=embedding."
        return [answers.get(number, no_mask) for number in range(len(documents))]

    def _label(self, id_: int) -> str:
        is_word_piece = isinstance(self.tokenizer.model, models.WordPiece)
        return str(self.tokenizer.id_to_token(id_) if is_word_piece else self.tokenizer.decode([id_]).strip())

    def _rows(self, document: Document, candidates: list[list[tuple[str, float]]]) -> Answer:
        """The filled text has this row's token in its mask, and the likeliest in the others."""
        parts, rows = " ".join(document).split(self.mask), []
        for mask, each in enumerate(candidates):
            for label, score in each:
                words = [label if other == mask else best[0][0] for other, best in enumerate(candidates)]
                filled = "".join(
                    part + word.removeprefix("##") for part, word in zip(parts, [*words, ""], strict=False)
                )
                rows.append((label, score, mask, *[filled] * self.with_text))
        return rows


class Likelihood(_OfMasks):
    """The sum of each token's log-probability when it alone is masked (Salazar et al. 2020)."""

    title, columns = "Pseudo-log-likelihoods", ("log_likelihood", "tokens")

    def answers(self, documents: Sequence[Document]) -> list[Answer]:
        encodings, answers = self.encoded(documents)
        masks, truths = [], []
        for number, encoding in enumerate(encodings):
            for position, (id_, is_added) in enumerate(zip(encoding.ids, encoding.special_tokens_mask, strict=True)):
                if not is_added and number not in answers:
                    masks.append((number, position))
                    truths.append(id_)
        scores, owners = torch.zeros(len(masks), dtype=torch.float64), torch.tensor([n for n, _ in masks]).long()
        for places, log_chances in self.log_chances(encodings, masks):
            scores[places] = log_chances[range(len(places)), [truths[place] for place in places]].double()
        sums, counts = (owners.bincount(weights, len(documents)).tolist() for weights in (scores, None))
        rows = enumerate(zip(sums, counts, strict=True))
        return [answers.get(number) or ([row] if row[1] else "has no tokens.") for number, row in rows]
