"""A tiny run of each family, which the contract and stored-run tests go through."""

from functools import partial

from PIL import Image

from support import walkers, write_graph, write_labelled, write_rows, write_shapes, write_text

GRAPH_MODELS = ("transe", "complex", "distmult", "rotate", "tucker")


def _graph(model, folder):
    path = write_graph(folder / "graph.tsv")
    return [f"model={model}", "data=triples", f"data.path={path}", "data.batch_size=28", "model.dim=8"]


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


def bert(folder):
    data = ["data=text", f"data.path={write_text(folder / 'text.txt')}", "data.seq_len=16", "data.batch_size=6"]
    return ["model=bert", *data, "model.layers=1", "model.width=8", "model.positions=16", "model.dropout=0.1"]


def text_classifier(folder):
    data = ["data=labelled_text", f"data.path={write_labelled(folder / 'labelled.csv')}", "data.seq_len=16"]
    sizes = ["model.layers=1", "model.width=8", "model.positions=16", "model.dropout=0.1"]
    return ["model=text_classifier", *data, "data.batch_size=6", *sizes]


def _images(folder):
    return ["data=images", f"data.path={write_shapes(folder / 'shapes.npz')}", "data.size=8", "data.batch_size=8"]


def vqvae(folder):
    return ["model=vqvae", *_images(folder), "model.width=4", "model.blocks=1", "model.codebook_size=16"]


def vqgan(folder):
    gan = ["model.adversarial_start=1", "model.discriminator_width=2"]
    return ["model=vqgan", *vqvae(folder)[1:], *gan]


def image_classifier(folder):
    return ["model=image_classifier", *_images(folder), "model.width=2", "model.flip=true", "model.shift=1"]


def maskgit(folder):
    return ["model=maskgit", *vq_transformer(folder)[1:]]


def vq_transformer(folder):
    stage = ["model.width=4", "model.blocks=0", "model.codebook_size=16", "trainer.max_steps=3"]
    sizes = ["model.layers=1", "model.width=8", "model.heads=2", "model.dropout=0.1"]
    return ["model=vq_transformer", *_images(folder), *sizes, *(f"first_stage.{key}" for key in stage)]


def prediction_arguments(family):
    Image.linear_gradient("L").save("query.png")
    return {
        **dict.fromkeys(GRAPH_MODELS, ("head=e1", "relation=r0")),
        "trajectory": [f"input={write_rows('query.txt', walkers(people=1))}"],
        "bert": ["text=The cat [MASK] the river."],
        "text_classifier": ["text=The cat sees the river."],
        **dict.fromkeys(("vqvae", "vqgan", "image_classifier"), ("input=query.png",)),
        **dict.fromkeys(("vq_transformer", "maskgit"), ("n=2", "temperature=0")),
    }[family]


FAMILIES = {model: partial(_graph, model) for model in GRAPH_MODELS}
FAMILIES |= {family.__name__: family for family in (trajectory, bert, text_classifier, vqvae, vq_transformer)}
FAMILIES |= {family.__name__: family for family in (image_classifier, vqgan, maskgit)}
