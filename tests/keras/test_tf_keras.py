"""The functions build functional models of Keras 2, as `tf.image`'s do."""

import importlib.util

import pytest

from tests.keras.processes import run_python


def test_functional_models(tmp_path):
    """In a process of its own, since importing tf_keras changes TensorFlow's registries."""
    if importlib.util.find_spec("tf_keras") is None:
        pytest.skip("tf_keras is not installed")
    run_python("from tests.keras import with_tf_keras; with_tf_keras.main()", tmp_path)
