"""Images in an .npz file, read one at a time so that memory does not grow with their number."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from lehr.errors import InputError
from lehr.tasks.image.reading import MAX_PIXELS, as_bytes, squared


class ArrayFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._naming_faults(), zipfile.ZipFile(path) as archive:
            self.names = {name.removesuffix(".npy").casefold(): name for name in archive.namelist()}

    def find(self, *names: str) -> str | None:
        return next((name for name in names if name in self.names), None)

    def whole(self, name: str) -> np.ndarray:
        with self._naming_faults(), np.load(self.path, allow_pickle=False) as arrays:
            return arrays[self.names[name]]

    def count(self, name: str) -> int:
        return sum(1 for _ in self._entries(name))

    def is_grey(self, name: str) -> bool:
        return self._channels_last(next(self._entries(name)), name).shape[2] < 3

    def images(self, name: str, channels: int, size: int) -> Iterator[np.ndarray]:
        """Values may run from 0 to 1, −1 to 1, 0 to 255 or 0 to 65535; the whole array's range tells which."""
        low, high = 0.0, 0.0
        for entry in self._entries(name):
            low, high = float(np.minimum(low, entry.min())), float(np.maximum(high, entry.max()))
        scales = [(zero, top) for zero, top in ((0, 1), (-1, 1), (0, 255), (0, 65535)) if zero <= low and high <= top]
        if not scales:
            raise InputError(f"{self.path}: {name} runs from {low:g} to {high:g}. Scale it to 0 to 1, or 0 to 255.")
        for entry in self._entries(name):
            zero, top = (0, 255) if entry.dtype == np.uint8 and high > 1 else scales[0]
            pixels = as_bytes(self._channels_last(entry, name), top, zero)
            yield squared(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), channels, size)

    def _channels_last(self, entry: np.ndarray, name: str) -> np.ndarray:
        if entry.ndim == 2:
            return entry[..., None]
        if min(entry.shape[0], entry.shape[2]) > 4:
            raise InputError(f"{self.path}: an entry of {name} is {entry.shape}, which has no axis of 1 to 4 channels.")
        return entry if entry.shape[2] <= 4 else entry.transpose(1, 2, 0)

    def _entries(self, name: str) -> Iterator[np.ndarray]:
        with self._naming_faults(), zipfile.ZipFile(self.path) as archive, archive.open(self.names[name]) as file:
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            read_header = (
                np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            )
            shape, is_fortran, dtype = read_header(file)
            if len(shape) not in (3, 4) or 0 in shape or dtype.kind not in "buif" or math.prod(shape[1:]) > MAX_PIXELS:
                raise InputError(
                    f"{self.path}: {name} is {dtype} {shape}, not numbers of shape (n, height, width[, 3])."
                )
            if is_fortran:
                yield from self.whole(name)
                return
            for _ in range(shape[0]):
                yield np.frombuffer(file.read(math.prod(shape[1:]) * dtype.itemsize), dtype).reshape(shape[1:])

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"cannot read {self.path}: {error}") from error
