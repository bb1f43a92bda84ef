"""The published files of Fashion-MNIST (Xiao et al. 2017)."""

import gzip

import numpy as np

from lehr.files.downloads import github_file

FILES = {
    name: github_file(
        "fashion_mnist",
        "zalandoresearch/fashion-mnist",
        "b2617bb6d3ffa2e429640350f613e3291e10b141",
        f"data/fashion/{name}-ubyte.gz",
        sha256,
    )
    for name, sha256 in {
        "train-images-idx3": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "train-labels-idx1": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "t10k-images-idx3": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "t10k-labels-idx1": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    }.items()
}
GARMENTS = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


def read(part: str) -> tuple[np.ndarray, np.ndarray]:
    """The (n, 28, 28) bytes and the (n,) places among `GARMENTS` of "train" or "t10k", downloaded if need be."""

    def content(kind: str, header_bytes: int) -> np.ndarray:
        unpacked = gzip.decompress(FILES[f"{part}-{kind}"].fetch().read_bytes())
        return np.frombuffer(unpacked, np.uint8, offset=header_bytes)

    return content("images-idx3", 16).reshape(-1, 28, 28), content("labels-idx1", 8)
