"""A `RAY_START_HOOK` that lets `ray start` build a multi-node cluster on the loopback address."""

from ray._private import ray_constants, services


def use_loopback_address(ray_params, is_head):
    # In multi-node mode Ray replaces 127.0.0.1 with the machine's routable address, and otherwise
    # it rejects worker nodes. Child processes stay in single-node mode.
    services.node_ip_address_from_perspective = lambda address=None: "127.0.0.1"
    ray_constants.ENABLE_RAY_CLUSTER = True
