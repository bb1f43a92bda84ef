"""A tiny run of each family, which the contract and stored-run tests go through."""

from support import walkers, write_graph, write_rows


def transe(folder):
    path = write_graph(folder / "graph.tsv")
    return ["model=transe", "data=triples", f"data.path={path}", "data.batch_size=28", "model.dim=8"]


def trajectory(folder):
    path = write_rows(folder / "tracks.txt", walkers())
    return [
        "model=trajectory",
        "data=tracks",
        f"data.path={path}",
        "data.batch_size=30",
        "model.hidden=4",
        "model.width=4",
    ]


FAMILIES = {"transe": transe, "trajectory": trajectory}
