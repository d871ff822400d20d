"""Images whose background gives the class away: Waterbirds, and a substitute made from pets."""

import functools
import tarfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn.datasets
from PIL import Image

AGREEMENT = 0.95
_BREEDS = ("Abyssinian", "Bengal")


class Scenes(NamedTuple):
    """`background` is true outside the animal, and `place` numbers the kind of background."""

    images: np.ndarray
    background: np.ndarray
    y: np.ndarray
    place: np.ndarray

    def take(self, rows: Any) -> "Scenes":
        return Scenes(*(part[rows] for part in self))


def _square(file: Any, side: int, mode: str) -> np.ndarray:
    with Image.open(file) as image:
        how = Image.Resampling.BILINEAR if mode == "RGB" else Image.Resampling.NEAREST
        return np.asarray(image.convert(mode).resize((side, side), how))


@functools.cache
def _cats(data: Path, side: int) -> Scenes:
    with tarfile.open(data / "oxford_pets" / "pets.tar.gz") as archive:
        found: dict[str, dict[str, np.ndarray]] = {"jpg": {}, "png": {}}
        for member in archive:
            path = Path(member.name)
            if path.name.startswith(_BREEDS) and (kind := path.suffix[1:]) in found:
                found[kind][path.stem] = _square(archive.extractfile(member), side, "RGB" if kind == "jpg" else "L")
    names = sorted(name for name, trimap in found["png"].items() if (trimap == 1).any())
    images, trimaps = (np.stack([found[kind][name] for name in names]) for kind in ("jpg", "png"))
    y = np.array([name.startswith(_BREEDS[1]) for name in names], int)
    return Scenes(images, trimaps[..., None] != 1, y, y)


def _paste(cats: Scenes, places: np.ndarray, rng: np.random.Generator) -> Scenes:
    """Each cat, perhaps mirrored, on a random crop of one of scikit-learn's two sample photographs."""
    photographs, side = sklearn.datasets.load_sample_images().images, cats.images.shape[1]
    images, masks = cats.images.copy(), cats.background.copy()
    for i, place in enumerate(places):
        size = rng.integers(200, 420)
        top, left = (rng.integers(length - size) for length in photographs[place].shape[:2])
        crop = Image.fromarray(photographs[place][top : top + size, left : left + size]).resize((side, side))
        mirror = rng.choice([1, -1])
        images[i], masks[i] = np.where(masks[i], crop, images[i])[:, ::mirror], masks[i][:, ::mirror].copy()
    return Scenes(images, masks, cats.y, places)


def _split(cats: Scenes) -> list[np.ndarray]:
    return np.split(np.random.default_rng(2024).permutation(len(cats.y)), [120, 200])


def new_pets(data: Path, validation: bool, side: int, seed: int) -> Scenes:
    """800 scenes of the cats that are neither labelled nor scored, each in a random place."""
    cats, rng = _cats(data, side), np.random.default_rng([seed, 1])
    return _paste(cats.take(np.resize(_split(cats)[not validation], 800)), rng.integers(2, size=800), rng)


def pets(data: Path, validation: bool, side: int, seed: int) -> tuple[Scenes, Scenes, Scenes]:
    """Labelled, unlabeled and held-out scenes. Only the last, of other cats, have each breed in both places alike."""
    cats, rng = _cats(data, side), np.random.default_rng(seed)
    test, spare, train = _split(cats)

    def biased(rows: np.ndarray) -> Scenes:
        y = cats.y[rows]
        return _paste(cats.take(rows), np.where(rng.random(len(y)) < AGREEMENT, y, 1 - y), rng)

    held = spare if validation else test
    balanced = _paste(cats.take(np.tile(held, 2)), np.repeat([0, 1], len(held)), rng)
    return biased(train), biased(np.tile(train, 4)), balanced


@functools.cache
def waterbirds(folder: Path, masks: Path, validation: bool, side: int) -> tuple[Scenes, Scenes, Scenes]:
    """The same from `waterbird_complete95_forest2water2`, with CUB's `segmentations` as `masks`."""
    listing = pd.read_csv(folder / "metadata.csv")

    def read(split: int) -> Scenes:
        rows = listing[listing.split == split]
        images = np.stack([_square(folder / name, side, "RGB") for name in rows.img_filename])
        birds = np.stack([_square((masks / name).with_suffix(".png"), side, "L") for name in rows.img_filename])
        return Scenes(images, birds[..., None] < 128, rows.y.to_numpy(), rows.place.to_numpy())

    train = read(0)
    return train, train, read(1 if validation else 2)
