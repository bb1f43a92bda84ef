"""A classifier that is given its network, and its optimizer and scheduler as partial functions."""

from collections.abc import Callable
from typing import Any

from lightning import LightningModule
from torch import Tensor, nn
from torchmetrics import Accuracy, MaxMetric


class Perceptron(nn.Sequential):
    def __init__(self, classes: int, width: int = 64, dropout: float = 0.1) -> None:
        hidden = [nn.Linear(2, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, width)]
        super().__init__(*hidden, nn.ReLU(), nn.Linear(width, classes))
        self.classes = classes


class Classifier(LightningModule):
    def __init__(self, net: Perceptron, optimizer: Callable[..., Any], scheduler: Callable[..., Any]) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False, ignore="net")
        self.net, self.best = net, MaxMetric()
        self.accuracy = nn.ModuleDict(
            {f"of_{name}": Accuracy("multiclass", num_classes=net.classes) for name in ("train", "val", "test")}
        )

    def measure(self, batch: list[Tensor], split: str) -> Tensor:
        points, labels = batch
        logits, accuracy = self.net(points), self.accuracy[f"of_{split}"]
        loss = nn.functional.cross_entropy(logits, labels)
        accuracy(logits, labels)
        self.log(f"{split}/loss", loss, on_step=False, on_epoch=True)
        self.log(f"{split}/acc", accuracy, on_step=False, on_epoch=True)  # type: ignore[arg-type]
        return loss

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return self.measure(batch, "train")

    def validation_step(self, batch: list[Tensor]) -> None:
        self.measure(batch, "val")

    def test_step(self, batch: list[Tensor]) -> None:
        self.measure(batch, "test")

    def on_train_start(self) -> None:
        self.best.reset()  # which the sanity check has fed

    def on_validation_epoch_end(self) -> None:
        self.best(self.accuracy["of_val"].compute())  # type: ignore[operator]
        self.log("val/acc_best", self.best.compute())

    def configure_optimizers(self) -> Any:
        optimizer = self.hparams["optimizer"](self.parameters())
        scheduler = {"scheduler": self.hparams["scheduler"](optimizer), "monitor": "val/loss"}
        return {"optimizer": optimizer, "lr_scheduler": scheduler}
