"""Encoders of text: masked language modelling, and classifying whole texts."""

from lehr.tasks.text.bert import MaskedLanguageModel
from lehr.tasks.text.blocks import Corpus
from lehr.tasks.text.classifier import TextClassifier
from lehr.tasks.text.labelled import LabelledCorpus

__all__ = ["Corpus", "LabelledCorpus", "MaskedLanguageModel", "TextClassifier"]
