"""Generating images in two stages: a VQ-VAE turns them into codes, and a transformer learns the codes."""

from lehr.tasks.image.store import Images
from lehr.tasks.image.vq_transformer import VQTransformer
from lehr.tasks.image.vqvae import VQVAE

__all__ = ["VQVAE", "Images", "VQTransformer"]
