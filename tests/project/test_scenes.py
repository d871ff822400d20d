"""The benchmarks' reader of Waterbirds, on a folder laid out as the real one."""

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.tasks import scenes


def test_waterbirds_pairs_each_image_with_its_mask_and_group(tmp_path):
    names = [f"001.Albatross/bird_{i}.jpg" for i in range(6)]
    listing = {"img_filename": names, "y": [0, 1] * 3, "split": [0, 0, 1, 1, 2, 2], "place": [0, 1, 0, 0, 1, 0]}
    pd.DataFrame(listing).to_csv(tmp_path / "metadata.csv", index=False)
    for folder in (tmp_path, tmp_path / "segmentations"):
        (folder / "001.Albatross").mkdir(parents=True)
    for i, name in enumerate(names):
        bird = np.zeros((40, 80), np.uint8)
        bird[:, : 10 * (i + 1)] = 255
        Image.fromarray(bird).save(tmp_path / name)
        Image.fromarray(bird).save((tmp_path / "segmentations" / name).with_suffix(".png"))
    train, _, test = scenes.waterbirds(tmp_path, tmp_path / "segmentations", False, 8)
    assert test.images.shape == (2, 8, 8, 3) and list(test.place) == [1, 0] and list(train.y) == [0, 1]
    assert list((~test.background).mean((1, 2, 3))) == [5 / 8, 6 / 8]
    assert np.array_equal(test.images[..., :1] < 128, test.background)
