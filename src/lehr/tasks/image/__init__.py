"""Images: a classifier, and generation in two stages, where a VQ-VAE makes codes and a transformer learns them.

Read each model's files in this order, beside its paper:

- VQ-VAE (van den Oord et al. 2017): `autoencoder`, `quantizers`, `vqvae`.
- VQGAN (Esser et al. 2021): those, and then `vqgan`.
- The causal transformer (Esser et al. 2021): `prior`, `sampling`, `vq_transformer`.
- MaskGIT (Chang et al. 2022): `unmasking`, `maskgit`, `filling`.
- The classifier: `classifier`.

The two generators share `second_stage`, with its `conditions` and its cached `codes`. Made images are judged in
`quality`, by the formulas in `measures` and the networks in `features`. The data sets are in `data`: `datamodule`
splits them, and `store` keeps them on disk and gives a `Batch`.
"""

from lehr.tasks.image.classifier import ImageClassifier
from lehr.tasks.image.maskgit import MaskGIT
from lehr.tasks.image.store import Images
from lehr.tasks.image.vq_transformer import VQTransformer
from lehr.tasks.image.vqgan import VQGAN
from lehr.tasks.image.vqvae import VQVAE

__all__ = ["VQGAN", "VQVAE", "ImageClassifier", "Images", "MaskGIT", "VQTransformer"]
