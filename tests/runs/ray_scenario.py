"""Run the command on Ray, in a network namespace that has only loopback. `test_ray.py` starts this."""

import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

from anchor_lens import cli
from anchor_lens.model import sharding

SET_INTERFACE_FLAGS, UP_AND_RUNNING = 0x8914, 0x41


def run(*arguments):
    try:
        cli.app(["run", *arguments])
    except SystemExit as stopped:
        assert stopped.code == 0


def main(out, *flags):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as control:
        fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", UP_AND_RUNNING))
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    sharding.SHARD_TOKENS = 1000

    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100_000_000}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        cluster.add_node(**node)
        run(*flags, "--ray", cluster.address, "--out", str(Path(out) / "cluster"))
    finally:
        cluster.shutdown()
    run(*flags, "--segments", "items", "--ray", "local", "--out", str(Path(out) / "ray-local"))


if __name__ == "__main__":
    main(*sys.argv[1:])
