"""A tiny run of each family, which the contract and stored-run tests go through."""

from support import write_graph


def transe(folder):
    path = write_graph(folder / "graph.tsv")
    return ["model=transe", "data=triples", f"data.path={path}", "data.batch_size=28", "model.dim=8"]


FAMILIES = {"transe": transe}
