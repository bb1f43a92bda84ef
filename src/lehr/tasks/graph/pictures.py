"""A map of the entities' embeddings."""

import torch
from matplotlib.figure import Figure
from torch import Tensor

from lehr.core.figures import as_typed, new_figure
from lehr.tasks.graph.graph import Graph

_MOST_POINTS = 4000
_MOST_COLOURS = 9
_MOST_LABELS = 40


def embedding_map(vectors: Tensor, graph: Graph) -> Figure:
    """The best-connected entities on their two principal components, each coloured by its commonest role."""
    degrees = graph.train[:, ::2].flatten().bincount(minlength=len(vectors))
    shown = degrees.argsort(descending=True, stable=True)[:_MOST_POINTS]
    centred = vectors[shown].double() - vectors[shown].double().mean(0)
    points = torch.nn.functional.pad(centred @ torch.linalg.eigh(centred.T @ centred)[1][:, -2:].flip(1), (0, 1))[:, :2]
    roles = _commonest_roles(graph, shown)
    figure, (axes,) = new_figure(width=10, height=7)
    by_frequency = roles.bincount().argsort(descending=True, stable=True)
    common = [role for role in by_frequency[:_MOST_COLOURS].tolist() if role in roles]
    (x, y), is_rare = points.T, ~torch.isin(roles, torch.tensor(common))
    axes.scatter(x[is_rare], y[is_rare], s=8, color="lightgrey", linewidths=0)
    for role in common:
        name = f"{('head', 'tail')[role % 2]} of {as_typed(graph.relations[role // 2], 40)}"
        axes.scatter(x[roles == role], y[roles == role], s=10, alpha=0.75, linewidths=0, label=name)
    places = (points - points.amin(0)) / (points.amax(0) - points.amin(0)).clamp(min=1e-12)
    labelled: list[int] = []
    for i in range(min(len(shown), 1000)):
        is_clear = ((places[labelled] - places[i]).abs() > torch.tensor([0.16, 0.035])).any(1).all()
        if is_clear and len(labelled) < _MOST_LABELS:
            labelled.append(i)
            axes.annotate(as_typed(graph.entities[shown[i]], 22), (points[i, 0], points[i, 1]), fontsize=8)
    axes.set(title="Entity embeddings", xlabel="first principal component", ylabel="second principal component")
    figure.legend(loc="outside lower center", ncols=3, fontsize=8, markerscale=2, frameon=False)
    return figure


def _commonest_roles(graph: Graph, entities: Tensor) -> Tensor:
    """For each entity, 2 · relation + (1 if as the tail) of most of its training triples."""
    rows = torch.full((len(graph.entities),), -1)
    rows[entities] = torch.arange(len(entities))
    width = 2 * len(graph.relations)
    cells = (rows[graph.train[:, ::2]] * width + 2 * graph.train[:, 1:2] + torch.arange(2)).flatten()
    return cells[cells >= 0].bincount(minlength=len(entities) * width).view(-1, width).argmax(1)
