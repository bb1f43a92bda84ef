"""Questions by name: `lehr predict`, and the same as methods of a model."""

from pathlib import Path

import torch
from pydantic import PositiveInt
from torch import Tensor

from lehr.core import Prediction, Table
from lehr.errors import InputError, advice
from lehr.files.rows import TableOptions
from lehr.tasks.graph.answers import GIVEN, Answers, Ask
from lehr.tasks.graph.evaluation import Evaluator
from lehr.tasks.graph.question_files import answer_count, answer_file
from lehr.tasks.graph.scoring import Scorer
from lehr.values import name_among

_USAGE = (
    "give two of head=, relation= and tail=, and the third is predicted; or all three, for their score.\n"
    "Or give near= alone, for an entity's neighbours, or input= for a file of questions."
)


class Answering(Scorer):
    """The methods of a link predictor that take labels, not ids."""

    evaluator: Evaluator

    def score_triple(self, head: str, relation: str, tail: str) -> float:
        """The score of one triple, given by its labels. Higher is more plausible."""
        return self.predict(relation, head, tail).table.records()[0]["score"]

    def predict_relation(self, head: str, tail: str, k: int = 10) -> Table:
        """The k most plausible relations of (head, ?, tail)."""
        return self.predict(head=head, tail=tail, k=k).table

    def nearest(self, entity: str, k: int = 10) -> Table:
        """The k nearest entities: by the model's distance if it has one, and otherwise by the cosine."""
        return self.predict(near=entity, k=k).table

    def predict(
        self,
        relation: str | None = None,
        head: str | None = None,
        tail: str | None = None,
        k: PositiveInt | None = None,
        near: str | None = None,
        input: Path | None = None,
        out: Path | None = None,
        ask: Ask | None = None,
        columns: list[int | str] | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        quoting: bool | None = None,
    ) -> Prediction:
        """Complete or score a triple, find an entity's neighbours, or answer a file of such questions.

        Two parts of a triple give the likeliest answers for the third, and all three give its score.

        Args:
            relation: The label of the triple's relation.
            head: The label of its head.
            tail: The label of its tail.
            k: How many answers a question gets; by default 10.
            near: In place of a triple, the entity whose neighbours are wanted.
            input: In place of either, a file with a question in each row. The keys below go with it.
            out: A `.csv`, `.tsv` or `.txt` file to write the rows and their answers to.
            ask: What each row asks for; by default the file's columns tell.
            columns: The columns that hold a question, by name or by position from 0.
            delimiter: What parts the cells. This and the keys below are by default worked out from the file.
            header: Whether the first row names the columns.
            encoding: The file's encoding, such as `cp1251`.
            quoting: Whether quotes enclose cells.
        """
        named = {"head": head, "relation": relation, "tail": tail, "near": near}
        given = {part: name for part, name in named.items() if name is not None}
        answers, options = Answers(self, self.evaluator), TableOptions(delimiter, header, columns, encoding, quoting)
        if input is not None and not given:
            return answer_file(answers, Path(input), None if out is None else Path(out), ask, k, options)
        if input is not None or not (kinds := [kind for kind, parts in GIVEN.items() if parts == tuple(given)]):
            raise InputError(_USAGE)
        for key in (key for key, value in {"out": out, "ask": ask, **vars(options)}.items() if value is not None):
            raise InputError(f"{key}= goes with input=, a file of questions.")
        ids = {part: _id_of(part, name, answers.labels(part)) for part, name in given.items()}
        names = {part: answers.labels(part)[i] for part, i in ids.items()}
        triple = ", ".join(names.get(part, "?") for part in GIVEN["score"])
        table = _table(answers, kinds[0], torch.tensor([[*ids.values()]]), answer_count(kinds[0], k))
        return Prediction(f"({triple})" if near is None else f"Near {names['near']}", table)

    def prediction_example(self) -> list[str]:
        """The arguments of a `lehr predict` that asks about this graph."""
        head, relation = "France", "borders"
        if head not in self.graph.entities or relation not in self.graph.relations:
            head_id, relation_id, _ = self.graph.test[0].tolist()
            head, relation = self.graph.entities[head_id], self.graph.relations[relation_id]
        return [f"head={head}", f"relation={relation}"]


def _table(answers: Answers, ask: Ask, ids: Tensor, k: int) -> Table:
    columns, (rows,) = answers.columns(ask), answers.rows(ask, ids, k)
    if ask == "score":
        return Table([*columns, "known"], [(*rows[0], bool(answers.are_known(ids)))])
    return Table(columns, rows)


def _id_of(key: str, label: str, labels: list[str]) -> int:
    if (label := name_among(label, labels)) not in labels:
        kind = "relation" if key == "relation" else "entity"
        raise InputError(f"{key}={label}: the graph has no such {kind}.{advice(label, labels)}")
    return labels.index(label)
