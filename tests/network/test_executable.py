"""Compiled code that is freed with its graph."""

import gc
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tfp_banana.network.executable import Executable


def compiled(function, example):
    inner = tf.function(function, jit_compile=True, autograph=False)
    return Executable(tf.function(lambda x: inner(x), autograph=False).get_concrete_function(example))


def test_it_reads_constants_and_the_present_value_of_a_variable():
    variable, constant, x = tf.Variable([1.0, 2.0]), tf.constant(np.full(500, 0.5, "float32")), np.ones(2, "float32")
    executable = compiled(lambda x: {"sum": x * variable + tf.reduce_sum(constant)}, x)
    assert executable(x)["sum"].tolist() == [251, 252]
    variable.assign([3.0, 4.0])
    assert executable(tf.constant(x))["sum"].tolist() == [253, 254]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
def test_its_code_is_freed_with_it():
    def maps_of_code():
        gc.collect()
        return Path("/proc/self/maps").read_text().count(" r-xp ")

    def used(size):
        (executable := compiled(lambda x: tf.sort(tf.sin(x)), x := np.ones(size, "float32")))(x)
        return executable

    used(2)
    before, kept = maps_of_code(), [used(size) for size in range(3, 6)]
    assert maps_of_code() >= before + len(kept)
    kept.clear()
    assert maps_of_code() <= before
