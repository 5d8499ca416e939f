"""Ray and torchrun where nothing else can reach them, and they can reach nothing else.

Both listen on every address, and Ray takes work from anyone, looks up cloud metadata and reports
its use. So they are started only in a network namespace that has loopback alone.
"""

import contextlib
import fcntl
import functools
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
NO_NAMESPACE = "no private network namespace can be made here (unshare -n)"

_QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Loopback as the node's address, which it would otherwise find by a route to the internet.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
# With its own process ids too, so that whatever it started ends with it.
_UNSHARE = [
    "unshare",
    "--map-root-user",
    "--net",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
]
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


@functools.cache
def can_be_private():
    return (
        bool(shutil.which("unshare"))
        and not subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode
    )


def is_private():
    return os.environ.get("RLCORE_PRIVATE_NETWORK") == "1" and [
        name for _, name in socket.if_nameindex() if _is_up(name)
    ] == ["lo"]


def run_privately(arguments, **options):
    """subprocess.run of Python with these arguments, in a new namespace."""
    if not can_be_private():
        raise RuntimeError(NO_NAMESPACE)
    with tempfile.TemporaryDirectory() as home:
        # Ray asks each cloud's metadata service where it is, unless it finds this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        own = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RLCORE_PRIVATE_NETWORK": "1",
            "PYTHONPATH": str(ROOT),
        }
        command = [*_UNSHARE, sys.executable, __file__, *map(str, arguments)]
        return subprocess.run(command, env=os.environ | _QUIET_RAY | own, **options)


@contextlib.contextmanager
def cluster(*cpus):
    """A node for each count of CPUs, the first of them the head. RAY_ADDRESS is its address."""
    assert is_private(), "Ray is started only through run_privately"
    import ray
    from ray.cluster_utils import Cluster

    small = {"object_store_memory": 100 * 2**20}
    nodes = Cluster(True, head_node_args={"num_cpus": cpus[0], "include_dashboard": False, **small})
    try:
        for count in cpus[1:]:
            nodes.add_node(num_cpus=count, **small)
        os.environ["RAY_ADDRESS"] = nodes.address
        yield nodes
    finally:
        ray.shutdown()
        nodes.shutdown()


def _is_up(name):
    with socket.socket() as handle:
        flags = fcntl.ioctl(
            handle, _SET_INTERFACE_FLAGS - 1, struct.pack("16sH22x", name.encode(), 0)
        )
    return bool(struct.unpack_from("16sH", flags)[1] & _UP)


if __name__ == "__main__":
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    # As a child, since the first process of a namespace ignores signals that it has no handler for.
    sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))
