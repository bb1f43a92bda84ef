"""Encoders of text: masked language modelling, and classifying whole texts.

Read each model's files in this order:

- BERT, beside Devlin et al. 2019: `blocks` (a batch), `masking`, `encoder`, `bert`.
- The classifier: `texts` (a batch), `encoder`, `classifier`.

Both extend `encoder_task`, which settles the sizes. Published models come in through `interchange` and go out through
`exporting`, under the names in `architectures`; any other architecture runs in `through_transformers`. `answering` and
`masked_answers` serve `predict`. The data sets are in `data` and `labelled_sources`, and their base classes in
`datamodule` and `labelled`.
"""

from lehr.tasks.text.bert import MaskedLanguageModel
from lehr.tasks.text.blocks import Corpus
from lehr.tasks.text.classifier import TextClassifier
from lehr.tasks.text.labelled import LabelledCorpus

__all__ = ["Corpus", "LabelledCorpus", "MaskedLanguageModel", "TextClassifier"]
