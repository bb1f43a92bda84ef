"""Callbacks that work on any LightningModule, under any Trainer."""

from lehr.callbacks.base import Callback, RunState
from lehr.callbacks.certification import Certification
from lehr.callbacks.curvature import Curvature
from lehr.callbacks.ensemble import BatchEnsemble
from lehr.callbacks.exact_resume import ExactResume
from lehr.callbacks.fine_tuning import Freeze, ParameterGroups
from lehr.callbacks.gradient_noise import GradientNoise
from lehr.callbacks.gradients import GradientNorm, NaNGuard
from lehr.callbacks.input_noise import InputNoise
from lehr.callbacks.label_noise import LabelNoise
from lehr.callbacks.prioritised import PrioritisedSampling
from lehr.callbacks.privacy import DifferentialPrivacy
from lehr.callbacks.pruning import Pruning
from lehr.callbacks.quantization import GradientQuantization
from lehr.callbacks.resources import PeakMemory, Throughput
from lehr.callbacks.scheduling import ScheduledValues
from lehr.callbacks.weight_average import WeightAverage

__all__ = [
    "BatchEnsemble",
    "Callback",
    "Certification",
    "Curvature",
    "DifferentialPrivacy",
    "ExactResume",
    "Freeze",
    "GradientNoise",
    "GradientNorm",
    "GradientQuantization",
    "InputNoise",
    "LabelNoise",
    "NaNGuard",
    "ParameterGroups",
    "PeakMemory",
    "PrioritisedSampling",
    "Pruning",
    "RunState",
    "ScheduledValues",
    "Throughput",
    "WeightAverage",
]
