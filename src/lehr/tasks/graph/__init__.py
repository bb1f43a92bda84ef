"""Link prediction on knowledge graphs: TransE, and a base class for other scoring functions."""

from lehr.tasks.graph.graph import Graph
from lehr.tasks.graph.link_predictor import LinkPredictor
from lehr.tasks.graph.transe import TransE

__all__ = ["Graph", "LinkPredictor", "TransE"]
