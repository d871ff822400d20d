"""Two logical CPUs, and two worker processes, give the results of one device."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ROOT, compiled, mlp

NAMESPACE = ["unshare", "--map-root-user", "--net"]


def run(kind, folder, prefix=()):
    command = [*prefix, sys.executable, "-m", "tests.network.replicated", kind, str(folder)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-5000:]
    print(result.stdout)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    run("alone", folder)
    return dict(np.load(folder / "alone.npz"))


def assert_like(found, alone):
    assert "conjugate" in found
    for name, expected in alone.items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-3, atol=1e-3, err_msg=name)


@pytest.mark.extra
def test_mirrored(alone, tmp_path):
    run("mirrored", tmp_path)
    assert_like(np.load(tmp_path / "mirrored.npz"), alone)


@pytest.mark.extra
def test_two_workers(alone, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*NAMESPACE, "true"]).returncode:
        pytest.skip("needs a network namespace, since workers listen on every interface")
    run("cluster", tmp_path, NAMESPACE)
    first, second = (dict(np.load(tmp_path / f"worker{i}.npz")) for i in range(2))
    np.testing.assert_equal(first, second)
    assert_like(first, alone)


def test_another_strategy_is_refused():
    net = mlp()
    with tf.distribute.experimental.CentralStorageStrategy().scope(), pytest.raises(TypeError, match="Use Mirrored"):
        compiled(net)
