"""Masked language modelling with BERT."""

from lehr.tasks.text.bert import MaskedLanguageModel
from lehr.tasks.text.blocks import Corpus

__all__ = ["Corpus", "MaskedLanguageModel"]
