"""Draws docs/pictures/schedules.png: each schedule with its default keys, for a base of 1 and 1,500 steps."""

from pathlib import Path

from lehr.config import Catalog, compose
from lehr.core.figures import new_figure, save_figure
from lehr.training.plan import check

if __name__ == "__main__":
    catalog, steps = Catalog(), range(1501)
    figure, grid = new_figure(11, 4.4, rows=2, columns=4)
    for name, axes in zip(catalog.options("schedule"), grid, strict=True):
        config = compose([f"schedule@schedules.lr={name}", "optimizer.lr=1", f"trainer.max_steps={steps[-1]}"], catalog)
        axes.plot(steps, list(map(check(config, catalog).build_schedules()["lr"], steps)))
        axes.set(title=name, xlabel="step", ylim=(-0.05, 1.05))
    save_figure(figure, Path(__file__).parents[1] / "docs/pictures/schedules.png")
