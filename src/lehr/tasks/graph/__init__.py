"""Link prediction on knowledge graphs: five scoring functions, and a base class for others."""

from lehr.tasks.graph.complex import ComplEx
from lehr.tasks.graph.distmult import DistMult
from lehr.tasks.graph.graph import Graph
from lehr.tasks.graph.link_predictor import LinkPredictor
from lehr.tasks.graph.measures import Measure
from lehr.tasks.graph.rotate import RotatE
from lehr.tasks.graph.transe import TransE
from lehr.tasks.graph.tucker import TuckER

__all__ = ["ComplEx", "DistMult", "Graph", "LinkPredictor", "Measure", "RotatE", "TransE", "TuckER"]
