"""The user's code is found in a network, however the installed Keras writes it down."""

import keras
import pytest

from tfp_banana.network import definitions


def relu(x):
    return 2 * x


def network(activation, **options):
    return keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, activation, **options)])


@pytest.mark.parametrize("activation", [lambda x: x, relu], ids=["lambda", "named like Keras' own"])
def test_a_network_with_the_users_activation_has_no_plain_definition(activation):
    assert definitions.plain(network(activation)) is None


@pytest.mark.parametrize("activation", [None, "relu", keras.activations.tanh])
def test_a_stock_network_has_a_plain_definition(activation):
    definition = definitions.plain(network(activation, bias_initializer=keras.initializers.Constant([1, 2, 3])))
    assert definitions.users_code(definition) == []


@pytest.mark.filterwarnings("ignore:The object being serialized")
def test_a_lambda_is_found_in_a_definition():
    definition = keras.saving.serialize_keras_object(network(lambda x: x))
    assert definitions.users_code(definition) == [definitions.LAMBDA]
    assert not definitions.is_plain(definition)
