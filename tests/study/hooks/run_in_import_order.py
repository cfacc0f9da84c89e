"""Runs study.toml, with `import ray` before or after `run_study` according to the argument."""

import sys

import dqn_tf


def fail_address_lookup(address=None):
    raise AssertionError("Ray looked up this machine's routable address.")


def patch_address_lookup(event, _arguments):
    """Makes a regression fail before Ray listens on another interface, without importing Ray."""
    if event == "import" and (services := sys.modules.get("ray._private.services")):
        services.node_ip_address_from_perspective = fail_address_lookup


sys.addaudithook(patch_address_lookup)
if sys.argv[1] == "before":
    import ray
try:
    dqn_tf.run_study("study.toml")
except KeyboardInterrupt:
    import ray

    print("multi-node mode:", ray._private.ray_constants.ENABLE_RAY_CLUSTER)
