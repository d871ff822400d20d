"""Atomic writes, and the checks that a file passes before anything is built from it."""

import contextlib
import hashlib
import io
import json
import lzma
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf

from tfp_banana.support import checks, remote

FORMAT_VERSION = 6
ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)
"""What reading a damaged archive raises. A changed header can claim any compression, or a password."""

_MAX_CONFIG_BYTES = 64 * 2**20
_CALIBRATION = "calibration.json"
_CHECKSUM = b"\ntfp_banana sha256:"
_DAMAGE = (*ARCHIVE_ERRORS, KeyError, UnicodeError, json.JSONDecodeError)

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path to write a file or folder to, which replaces `path` only on success.

    It keeps the permissions of what it replaces.
    """
    if remote.is_remote(path):
        with remote.uploading(os.fspath(path)) as local:
            yield local
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent))
    fresh, earlier = scratch / target.name, scratch / f"{target.name}.earlier"
    try:
        yield fresh
        if fresh.is_file():
            with fresh.open("rb+") as written:
                os.fsync(written.fileno())
        if target.exists() and target.is_dir() == fresh.is_dir():
            shutil.copymode(target, fresh)
        if fresh.is_dir() and target.is_dir():  # A rename cannot replace a folder that has content.
            target.rename(earlier)
        os.replace(fresh, target)
    finally:
        if earlier.exists() and not target.exists():
            earlier.rename(target)
        shutil.rmtree(scratch, ignore_errors=True)


class _WeightsInMemory(io.BytesIO):
    """HDF5 must not meet a full disk: it keeps the broken file open, and a later write then crashes the process."""

    def __str__(self) -> str:
        return "model.weights.h5"  # Keras goes by the name.


def write_keras(saved: keras.layers.Layer, path: PathLike, calibration: dict[str, Any] | None = None) -> None:
    """Writes a `.keras` file atomically. Keras builds the HDF5 part of an archive in memory."""
    with replacing(path) as scratch:
        keras.saving.save_model(saved, scratch)
        if calibration is not None:
            with zipfile.ZipFile(scratch, "a") as archive:
                archive.writestr(_CALIBRATION, json.dumps(calibration))


def write_weights(model: keras.Model, path: PathLike, overwrite: bool) -> None:
    """HDF5 has no checksum of its own, and ignores one that follows it."""
    check_destination(path, ".weights.h5", overwrite)
    keras.Model.save_weights(model, content := _WeightsInMemory())
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(content.getbuffer())
        file.write(_CHECKSUM + hashlib.sha256(content.getbuffer()).digest())


def check_weights(path: PathLike) -> None:
    """Refuses a damaged `.keras` file, or damaged weights if their file ends in a checksum."""
    if os.fspath(path).endswith(".keras"):
        read_config(path)
    elif Path(path).is_file():
        content = Path(path).read_bytes()
        weights, marker, checksum = content.rpartition(_CHECKSUM)
        if marker and hashlib.sha256(weights).digest() != checksum:
            raise ValueError(f"{path} is damaged: it fails its checksum. Copy or save it again.")


def check_destination(path: PathLike, suffix: str, overwrite: bool) -> None:
    if not os.fspath(path).endswith(suffix):
        raise ValueError(f"The file name must end in {suffix!r}. Received: {os.fspath(path)!r}")
    if not overwrite and tf.io.gfile.exists(path):
        raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True.")


def check_version(version: Any) -> None:
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"The file has no valid format version ({version!r}). It is damaged; save it again.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The file has format version {version}, which is newer than the {FORMAT_VERSION} that this "
            "release reads. Upgrade tfp_banana."
        )


def _json(archive: zipfile.ZipFile, name: str) -> Any:
    if archive.getinfo(name).file_size > _MAX_CONFIG_BYTES:
        raise zipfile.BadZipFile("its configuration is larger than 64 MiB")
    return json.loads(archive.read(name))


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except PermissionError:
        raise
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a .keras file ({error}). Copy or save it again."
        ) from error


def read_config(path: PathLike) -> dict[str, Any]:
    """The configuration in a `.keras` file as plain data, once the archive has proved whole."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no file at {os.fspath(path)!r}.")
    with _opened(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        checks.within_memory(f"Unpacking {path}", size, "Save a lower rank or fewer draws.")
        archive.getinfo("model.weights.h5")
        config = _json(archive, "config.json")
        if not isinstance(config, dict) or not isinstance(config.get("config"), dict):
            raise zipfile.BadZipFile("its configuration describes no object")
        if (member := archive.testzip()) is not None:
            raise zipfile.BadZipFile(f"{member} fails its checksum")
    return config


def read_calibration(path: PathLike) -> Any:
    """What `write_keras` was given as such, in a file that `read_config` has passed."""
    with _opened(path) as archive:
        return _json(archive, _CALIBRATION) if _CALIBRATION in archive.namelist() else None


def read_meta(path: PathLike) -> Any:
    """What a BayesianModel says of itself in a `.weights.h5` or `.keras` file. None if it is any other file."""
    with contextlib.suppress(*_DAMAGE), contextlib.ExitStack() as stack:
        source: Any = path
        if zipfile.is_zipfile(path):
            source = io.BytesIO(stack.enter_context(zipfile.ZipFile(path)).read("model.weights.h5"))
        return from_bytes(_inside(_inside(stack.enter_context(h5py.File(source)), "vars"), "meta"))
    return None


def _inside(group: h5py.Group, key: str) -> Any:
    linked = not isinstance(group.get(key, getlink=True), h5py.HardLink)
    if linked or getattr(group[key], "external", None) or getattr(group[key], "is_virtual", False):
        raise OSError(f"{key!r} is missing, or points outside the file")
    return group[key]


def read_arrays(path: PathLike) -> dict[str, np.ndarray]:
    """The arrays of the outermost object in a `.keras` file. Links to other files are refused."""
    with zipfile.ZipFile(path) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
        group = _inside(file, "vars")
        datasets = {key: _inside(group, key) for key in group}
        size = sum(array.nbytes for array in datasets.values())
        checks.within_memory(f"Reading {path}", size, "Save a lower rank.")
        return {key: np.asarray(array) for key, array in datasets.items()}


def to_bytes(data: Any) -> np.ndarray:
    """Plain data as an array, so that it can travel among weights."""
    return np.frombuffer(json.dumps(data).encode(), np.uint8)


def from_bytes(array: Any) -> Any:
    return json.loads(np.asarray(array, np.uint8).tobytes())
