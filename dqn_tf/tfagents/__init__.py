"""The bridge to TF-Agents. Import it before TensorFlow: TF-Agents runs only on legacy Keras."""

import os
import sys
from importlib.util import find_spec

from ..errors import format_pip_command

if not (find_spec("tf_agents") and find_spec("tf_keras")):
    raise ImportError(
        "dqn_tf.tfagents needs the tf-agents extra, and TF-Agents itself:"
        f" {format_pip_command('dqn-tf[tf-agents]')} &&"
        f" {format_pip_command('tf-agents==0.19.0')} --no-deps"
    )
if os.environ.get("TF_USE_LEGACY_KERAS") not in ("1", "true", "True"):
    if "tensorflow" in sys.modules:
        raise ImportError(
            "TensorFlow is already loaded with Keras 3, which TF-Agents cannot use. Restart Python"
            " and import dqn_tf.tfagents first, or set TF_USE_LEGACY_KERAS=1 before starting it."
        )
    # It redirects only `tf.keras`. This package's own networks stay on Keras 3.
    os.environ["TF_USE_LEGACY_KERAS"] = "1"

from ..runtime import backend as _backend  # noqa: F401 (configures TensorFlow)
from .environments import AtariPyEnvironment, as_gymnasium
from .policy import as_py_policy
from .replay import replay_dataset

__all__ = ["AtariPyEnvironment", "as_gymnasium", "as_py_policy", "replay_dataset"]
