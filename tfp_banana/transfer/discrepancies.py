"""Distances between two samples of vectors, `(draws, size)`, each estimated without bias.

A biased estimate adds the sample's own variance, and so rewards a prior for collapsing.
"""

import tensorflow as tf

_WIDTHS = (0.25, 1.0, 4.0)  # Of the kernels, around the median distance between the two samples.


def _off_diagonal(kernel: tf.Tensor) -> tf.Tensor:
    count = kernel.shape[0]
    return (tf.reduce_sum(kernel) - tf.linalg.trace(kernel)) / (count * (count - 1))


def _u_statistic(kernel: tf.Tensor, count: int) -> tf.Tensor:
    """MMD² from the kernel matrix of two samples together, of which the first has `count` draws.

    The cross term counts -2 times. "Bayesian Neural Networks with Domain Knowledge Priors" prints it as +1.
    """
    within = _off_diagonal(kernel[:count, :count]) + _off_diagonal(kernel[count:, count:])
    return within - 2 * tf.reduce_mean(kernel[:count, count:])


def _gram(target: tf.Tensor, source: tf.Tensor) -> tf.Tensor:
    both = tf.concat([target, source], 0) - tf.reduce_mean(source, 0)
    return tf.matmul(both, both, transpose_b=True) / both.shape[1]


def mmd(target: tf.Tensor, source: tf.Tensor, bandwidth: tf.Tensor | None = None) -> tf.Tensor:
    """The squared maximum mean discrepancy under a mean of three Gaussian kernels, exp(-d / (w · bandwidth)).

    d is the mean squared difference, and w is 1/4, 1 and 4. The bandwidth is by default the median d between the
    two samples: one taken from the source alone would leave no gradient while the target is far away.
    """
    count, gram = target.shape[0], _gram(target, source)
    norms = tf.linalg.diag_part(gram)
    distances = tf.nn.relu(norms[:, None] + norms - 2 * gram)
    if bandwidth is None:
        across = tf.sort(tf.reshape(tf.stop_gradient(distances[:count, count:]), [-1]))
        bandwidth = across[across.shape[0] // 2] + 1e-12
    return _u_statistic(tf.add_n([tf.exp(-distances / (w * bandwidth)) for w in _WIDTHS]) / len(_WIDTHS), count)


def mean(target: tf.Tensor, source: tf.Tensor) -> tf.Tensor:
    """The mean squared difference of the first moments."""
    return _u_statistic(_gram(target, source), target.shape[0])


def moments(target: tf.Tensor, source: tf.Tensor, size: tf.Tensor | None = None) -> tf.Tensor:
    """The same, plus that of the second moments over 4·size, so that it does not drown the first.

    `size` is by default the source's mean square.
    """
    size = tf.reduce_mean(tf.square(source)) + 1e-12 if size is None else size
    return mean(target, source) + mean(tf.square(target), tf.square(source)) / (4 * size)


def each_to_mean(target: tf.Tensor, source: tf.Tensor) -> tf.Tensor:
    """The mean squared difference between single draws and the source's first moment."""
    return tf.reduce_mean(tf.square(target - tf.reduce_mean(source, 0)))
