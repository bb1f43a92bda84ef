"""Images: a classifier, and generation in two stages, where a VQ-VAE makes codes and a transformer learns them."""

from lehr.tasks.image.classifier import ImageClassifier
from lehr.tasks.image.maskgit import MaskGIT
from lehr.tasks.image.store import Images
from lehr.tasks.image.vq_transformer import VQTransformer
from lehr.tasks.image.vqgan import VQGAN
from lehr.tasks.image.vqvae import VQVAE

__all__ = ["VQGAN", "VQVAE", "ImageClassifier", "Images", "MaskGIT", "VQTransformer"]
