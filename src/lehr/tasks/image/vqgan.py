"""The VQGAN (Esser et al. 2021): a VQ-VAE whose reconstructions must also look real to a discriminator."""

import logging
from pathlib import Path
from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer

from lehr.core.adahessian import AdaHessian
from lehr.errors import InputError
from lehr.tasks.image import features, outputs
from lehr.tasks.image.store import Batch, Images
from lehr.tasks.image.vqvae import VQVAE

log = logging.getLogger(__name__)


class PatchDiscriminator(nn.Module):
    """It gives its feature maps, and last a score for each patch: above 0 for one that looks real."""

    def __init__(self, channels: int, width: int, size: int) -> None:
        super().__init__()
        halvings = 2 if size < 128 else 3
        widths = [channels, *(width << level for level in range(halvings))]
        self.layers = nn.ModuleList(nn.Conv2d(widths[i], widths[i + 1], 4, 2, 1) for i in range(halvings))
        self.layers.append(nn.Conv2d(widths[-1], widths[-1], 3, padding=1))
        self.output = nn.Conv2d(widths[-1], 1, 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [(2 * images - 1).contiguous(memory_format=torch.channels_last)]
        for layer in self.layers:
            maps.append(nn.functional.leaky_relu(layer(maps[-1]), 0.2))
        return [*maps[1:], self.output(maps[-1]).float()]


class VQGAN(VQVAE):
    """A VQ-VAE that is trained against a discriminator, for sharper images (Esser et al. 2021).

    Its loss has the absolute error in the place of the squared one, and adds a perceptual and an adversarial term.

    Args:
        data: what is known of the images.
        perceptual: the network whose feature maps the perceptual loss compares: a name on the Hugging Face hub, such
            as `timm/resnet18.a1_in1k`, a folder, or a run of the image classifier. By default, the discriminator.
        perceptual_weight: of the perceptual loss. It can follow a schedule.
        adversarial_weight: of the adversarial loss, times the paper's adaptive weight. It can follow a schedule.
        adversarial_start: the step at which the discriminator joins.
        discriminator_width: the channels of its first layer.
        discriminator_lr: the learning rate of its own Adam.
        **autoencoder: the other arguments of `VQVAE`.
    """

    schedulable = (*VQVAE.schedulable, "perceptual_weight", "adversarial_weight")  # type: ignore[assignment]
    steps_per_batch = 1

    def __init__(
        self,
        data: Images,
        perceptual: str | None = None,
        perceptual_weight: NonNegativeFloat = 1.0,
        adversarial_weight: NonNegativeFloat = 0.8,
        adversarial_start: NonNegativeInt = 250,
        discriminator_width: PositiveInt = 32,
        discriminator_lr: PositiveFloat = 0.001,
        **autoencoder: Any,
    ) -> None:
        super().__init__(data, **autoencoder)
        self.perceptual, self.perceptual_weight = perceptual, perceptual_weight
        self.adversarial_weight, self.adversarial_start = adversarial_weight, adversarial_start
        self.discriminator = PatchDiscriminator(data.channels, discriminator_width, data.size)
        self.discriminator_lr, self.automatic_optimization = discriminator_lr, False

    @classmethod
    def settle(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        name = arguments.get("perceptual")
        return super().settle(arguments) | ({"perceptual": features.pinned(name)} if name else {})

    def initialise(self) -> None:
        if isinstance(self.optimizer_recipe, AdaHessian):
            raise InputError("optimizer=adahessian cannot train a VQGAN, which has no one loss to take a Hessian of.")
        super().initialise()
        self._network()  # to fail now, if at all

    def configure_optimizers(self) -> list[Optimizer]:
        autoencoder = self.optimizer_recipe.build_for(nn.ModuleList([self.quantizer, self.encoder, self.decoder]))
        return [autoencoder, torch.optim.Adam(self.discriminator.parameters(), self.discriminator_lr, (0.5, 0.9))]

    def on_train_start(self) -> None:
        if 0 < (steps := self.trainer.estimated_stepping_batches) <= self.adversarial_start:
            log.warning("The run's %d steps end before model.adversarial_start, so it has no discriminator.", steps)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        # Task's step would minimise "loss" alone, and step the discriminator before it has joined.
        self._reseed_for(batch_idx)
        losses = self.losses(batch)
        self.latest_losses = {name: value.detach() for name, value in losses.items()}
        self.zero_grad()
        self.manual_backward(losses["loss"] + losses.get("discriminator", 0))
        autoencoder, discriminator = self.optimizers()  # type: ignore[attr-defined]
        if "discriminator" in losses:  # through the strategy, so that Lightning counts one step for the batch
            self.trainer.strategy.optimizer_step(discriminator.optimizer, lambda: None)
        autoencoder.step()
        return losses["loss"]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Give the autoencoder's "loss", the terms that make it up and, once it has joined, the "discriminator" loss.

        The gradient of "loss" reaches the autoencoder alone, and that of "discriminator" the discriminator.
        """
        quantized = self._quantize(batch.images)
        decoded = self._paint(quantized.vectors)
        seen = decoded.detach().requires_grad_()  # cut loose, so that one pass of the discriminator serves both sides
        # Losses see what `decode` gives. Unless overshooting black or white is free, no background is quite plain.
        shown = seen.clamp(0, 1)
        errors = (seen - batch.clean).abs() * (shown != batch.clean)
        terms = {"reconstruction": errors.mean(), "commitment": quantized.commitment_loss}
        is_used = self.adversarial_weight or (self.perceptual_weight and not self.perceptual)
        is_adversarial = is_used and self.global_step >= self.adversarial_start
        maps = [self.discriminator(images) for images in (shown, batch.clean) if is_adversarial]
        if self.perceptual_weight and (network := self._network()):
            terms["perceptual"] = features.perceptual_distance(network.maps(shown), network.maps(batch.clean))
        elif self.perceptual_weight and maps:
            terms["perceptual"] = features.perceptual_distance(maps[0][:-1], [each.detach() for each in maps[1][:-1]])
        loss = terms["reconstruction"] + self.perceptual_weight * terms.get("perceptual", 0)
        slope = _gradient(loss, seen)
        if is_adversarial:
            made, real = maps[0][-1], maps[1][-1]
            terms["discriminator"] = ((1 - real).relu().mean() + (1 + made).relu().mean()) / 2
            terms["adversarial"] = -made.mean()
            other_slope = _gradient(terms["adversarial"], seen)
            terms["adaptive_weight"] = self._balance(decoded, slope, other_slope)
            weight = self.adversarial_weight * terms["adaptive_weight"]
            loss, slope = loss + weight * terms["adversarial"], slope + weight * other_slope
        # The value of `loss`, with `slope` as its gradient at the decoder's output.
        loss = loss.detach() + ((decoded - decoded.detach()) * slope).sum()
        return {"loss": loss + quantized.codebook_loss + self.commitment_weight * quantized.commitment_loss} | terms

    def export(self, folder: Path) -> None:
        """Write the weights, less the discriminator's, as `model.safetensors`, and the sizes as `config.json`."""
        outputs.export(self, self.settings, folder, without="discriminator.")

    def _network(self) -> features.Features | None:
        """The perceptual loss's network, if it is not the discriminator."""
        if not self.perceptual:
            return None
        self.perceptual = features.pinned(self.perceptual)
        return features.load(self.perceptual, self.images.size)

    def _balance(self, decoded: Tensor, slope: Tensor, other_slope: Tensor) -> Tensor:
        """The ratio of two losses' gradient norms at the decoder's last layer, or if that is frozen, at its output."""
        last: Any = self.decoder[-1].weight
        one, other = (
            (torch.autograd.grad(decoded, last, each, retain_graph=True)[0] if last.requires_grad else each).norm()
            for each in (slope, other_slope)
        )
        return (one / (other + 1e-4)).clamp(max=1e4)


def _gradient(loss: Tensor, images: Tensor) -> Tensor:
    """A mean's gradient at one pixel is too small for half precision, so it is taken of the sum."""
    return torch.autograd.grad(loss * images.numel(), images, retain_graph=True)[0] / images.numel()
