"""Link prediction on knowledge graphs: five scoring functions, and a base class for others.

To read a model beside its paper, take the files in this order:

1. `transe.py`, `distmult.py`, `complex.py`, `rotate.py` or `tucker.py`: the model's formula.
2. `graph.py` and `scoring.py`: how a triple becomes a question, and how its candidate answers are scored.
3. `link_predictor.py`: the settings, and one training step.
4. `negatives.py`, `objective.py` and `losses.py`: the negatives that a step draws, and what it minimises.
5. `evaluation.py` and `ranking.py`: filtered ranks and their metrics.

Reading triples begins in `data.py`, and `lehr predict` in `answering.py`. `kernels/` only does the same faster.
"""

from lehr.tasks.graph.complex import ComplEx
from lehr.tasks.graph.distmult import DistMult
from lehr.tasks.graph.graph import Graph
from lehr.tasks.graph.link_predictor import LinkPredictor
from lehr.tasks.graph.measures import Measure
from lehr.tasks.graph.rotate import RotatE
from lehr.tasks.graph.transe import TransE
from lehr.tasks.graph.tucker import TuckER

__all__ = ["ComplEx", "DistMult", "Graph", "LinkPredictor", "Measure", "RotatE", "TransE", "TuckER"]
