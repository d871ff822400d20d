"""ResNet-18 in Keras, with the ImageNet weights of timm/resnet18.a1_in1k (Apache 2.0)."""

from pathlib import Path
from typing import Any

import huggingface_hub
import keras
import numpy as np
import safetensors.numpy

_MEAN, _STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def resnet18(side: int, weights: Path | None = None) -> keras.Model:
    """A frozen map from RGB images in 0 to 255 to 512 features. Without a `weights` file, it downloads one."""
    stored = safetensors.numpy.load_file(
        weights or huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    )

    def convolve(x: Any, kernel_name: str, norm_name: str, stride: int = 1) -> Any:
        kernel = stored[f"{kernel_name}.weight"].transpose(2, 3, 1, 0)
        convolution = keras.layers.Conv2D(kernel.shape[-1], len(kernel), stride, use_bias=False)
        norm = keras.layers.BatchNormalization(epsilon=1e-5)
        # Keras' "same" pads one side only at stride 2, and the weights expect both.
        x = norm(convolution(keras.layers.ZeroPadding2D(len(kernel) // 2)(x)))
        convolution.set_weights([kernel])
        norm.set_weights([stored[f"{norm_name}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")])
        return x

    images = keras.Input((side, side, 3))
    x = keras.layers.Rescaling((1 / 255 / _STD).tolist(), (-_MEAN / _STD).tolist())(images)
    x = keras.layers.ReLU()(convolve(x, "conv1", "bn1", 2))
    x = keras.layers.MaxPooling2D(3, 2)(keras.layers.ZeroPadding2D(1)(x))
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        halves = f"{block}.downsample.0.weight" in stored
        skip = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = keras.layers.ReLU()(convolve(x, f"{block}.conv1", f"{block}.bn1", 1 + halves))
        x = keras.layers.ReLU()(convolve(x, f"{block}.conv2", f"{block}.bn2") + skip)
    backbone = keras.Model(images, keras.layers.GlobalAveragePooling2D()(x))
    backbone.trainable = False
    return backbone
