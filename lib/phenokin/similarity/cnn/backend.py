"""TensorFlow and Keras, imported without their start-up messages."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from phenokin.errors import InputError

__all__ = ["keras", "tf"]


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    # Where oneDNN is enabled, TensorFlow's C++ code prints a notice on import at any
    # TF_CPP_MIN_LOG_LEVEL. Only redirecting the file descriptor keeps it out of notebooks and
    # commands.
    original = os.dup(2)
    try:
        with Path(os.devnull).open("w") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


@contextmanager
def _select_tensorflow_backend() -> Iterator[None]:
    # The variable overrides keras.json. It is restored so that child processes do not inherit it.
    original = os.environ.get("KERAS_BACKEND")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    try:
        yield
    finally:
        del os.environ["KERAS_BACKEND"]
        if original is not None:
            os.environ["KERAS_BACKEND"] = original


_is_first_import = "keras" not in sys.modules

with _suppress_stderr(), _select_tensorflow_backend():
    import keras
    import tensorflow as tf

    tf.config.list_physical_devices()  # device discovery also logs

if _is_first_import:
    # keras.json belongs to the user's other projects, and must not change a result here.
    keras.config.set_floatx("float32")
    keras.config.set_epsilon(1e-7)
    keras.config.set_image_data_format("channels_last")
elif keras.config.backend() != "tensorflow":
    raise InputError(
        f"Keras is already imported with the {keras.config.backend()} backend, and the networks "
        "need tensorflow. Set KERAS_BACKEND=tensorflow before Keras is imported."
    )
