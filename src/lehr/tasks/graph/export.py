"""A model as files that NumPy reads."""

import json
from pathlib import Path

import numpy as np

from lehr.tasks.graph.complex_vectors import as_complex
from lehr.tasks.graph.scoring import Scorer


def write_model(model: Scorer, folder: Path, thresholds: np.ndarray | None) -> None:
    for name, labels in (("entities", model.graph.entities), ("relations", model.graph.relations)):
        lines = (label.replace("\n", "\\n").replace("\r", "\\r") for label in labels)
        (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8", newline="\n")
    relations, *inverses = model.all_relations().split(model.relation_count)
    vectors = {"entities": model.entities.weight, "relations": relations}
    vectors |= {"inverse_relations": inverses[0]} if inverses else {}
    arrays = {name: as_complex(each) if model.is_complex else each for name, each in vectors.items()}
    for name, array in (arrays | model.exported_arrays()).items():
        np.save(folder / f"{name}.npy", array.numpy(force=True))
    if thresholds is not None:
        np.save(folder / "thresholds.npy", thresholds)
    (folder / "model.json").write_text(json.dumps(model.exported_settings(), indent=2) + "\n")
