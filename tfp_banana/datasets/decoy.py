"""Digits with a planted shortcut, after "Right for the Right Reasons" (Ross, Hughes and Doshi-Velez)."""

import dataclasses
import gzip
import struct
import zlib
from pathlib import Path

import keras
import numpy as np

from tfp_banana.support import checks, files, randomness


@dataclasses.dataclass(frozen=True)
class Decoy:
    """Flat images in [0, 1], with and without the decoy.

    Attributes:
        x_train: Images with a patch in a random corner, whose shade gives the label away.
        x_test: Images with a patch whose shade is random.
        corners: True for every pixel where a patch can be: the mask for `knowledge.Ignore`.
    """

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    clean_train: np.ndarray
    clean_test: np.ndarray
    corners: np.ndarray


def plant(train: tuple[np.ndarray, np.ndarray], test: tuple[np.ndarray, np.ndarray], patch: int, seed: int) -> Decoy:
    """Plants decoys in square images with values in [0, 1]. The shade is (255 - 25·digit) / 255."""
    rng = randomness.generator(checks.count("seed", seed, 0), "decoy")
    side = train[0].shape[1]
    places = np.zeros((4, side, side), bool)
    for i, (rows, columns) in enumerate((r, c) for r in (0, side - patch) for c in (0, side - patch)):
        places[i, rows : rows + patch, columns : columns + patch] = True
    flat = places.reshape(4, -1)

    def marked(images: np.ndarray, digits: np.ndarray) -> np.ndarray:
        shade = ((255 - 25 * digits.astype(np.float32)) / 255)[:, None]
        return np.where(flat[rng.integers(4, size=len(images))], shade, images)

    clean_train, clean_test = (images.reshape(len(images), -1).astype(np.float32) for images, _ in (train, test))
    y_train, y_test = train[1].astype(np.int64), test[1].astype(np.int64)
    x_train, x_test = marked(clean_train, y_train), marked(clean_test, rng.integers(10, size=len(y_test)))
    return Decoy(x_train, y_train, x_test, y_test, clean_train, clean_test, flat.sum(0) > 0)


def _read_idx(folder: Path, stem: str, axes: int) -> np.ndarray:
    names = [f"{name}{ending}" for name in (stem, stem.replace("-idx", ".idx")) for ending in (".gz", "")]
    path = next((folder / name for name in names if (folder / name).is_file()), None)
    if path is None:
        raise FileNotFoundError(f"{folder} lacks {names[0]}. Give the folder with MNIST's four files, or none.")
    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content
        magic, *shape = struct.unpack_from(f">{axes + 1}I", content)
        if magic != 0x800 + axes:
            raise ValueError("it does not start as an IDX file of bytes does")
        return np.frombuffer(content, np.uint8, offset=4 * (axes + 1)).reshape(shape)
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise ValueError(f"{path} is truncated or damaged ({error}). Download it again.") from error


def decoy_mnist(folder: files.PathLike | None = None, seed: int = 0) -> Decoy:
    """MNIST with a 4×4 decoy.

    Args:
        folder: Holds the four official IDX files, gzipped or not. None downloads MNIST through Keras,
            which checks it.
        seed: Chooses the corners and the test shades.
    """
    if folder is None:
        parts = keras.datasets.mnist.load_data()
    else:
        parts = [
            (_read_idx(Path(folder), f"{p}-images-idx3-ubyte", 3), _read_idx(Path(folder), f"{p}-labels-idx1-ubyte", 1))
            for p in ("train", "t10k")
        ]
    if any(len(images) != len(labels) for images, labels in parts):
        raise ValueError(f"The images and labels in {folder} differ in number. Download them again.")
    train, test = ((images / np.float32(255), labels) for images, labels in parts)
    return plant(train, test, 4, seed)
