"""The program that each worker runs: `python -m tests.network.replicated KIND FOLDER`. It saves what it finds.

KIND is "alone", "mirrored", "worker", or "cluster", which starts two workers in a namespace that has only loopback.
"""

import contextlib
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path


def cluster(folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "workers listen on every interface"
    with socket.socket() as handle:
        fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", b"lo", 0x49))  # SIOCSIFFLAGS: up, loopback, running.
    plain = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    workers = []
    for index in range(2):
        config = {
            "cluster": {"worker": ["127.0.0.1:2222", "127.0.0.1:2223"]},
            "task": {"type": "worker", "index": index},
        }
        command = [sys.executable, "-m", __spec__.name, "worker", folder]
        workers.append(subprocess.Popen(command, env={**plain, "TF_CONFIG": json.dumps(config)}))
    try:
        return max(abs(worker.wait(900)) for worker in workers)
    finally:
        for worker in workers:
            worker.kill()


def work(kind, folder):
    import tensorflow as tf

    scope, name = contextlib.nullcontext, kind
    if kind == "mirrored":
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        scope = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope
    elif kind == "worker":
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        scope, name = strategy.scope, f"worker{strategy.cluster_resolver.task_id}"

    import numpy as np

    from tests.network import jobs

    found = {}
    for job in jobs.for_kind(kind):
        found.update(job(scope, Path(folder), name))
    np.savez(Path(folder) / name, **found)


if __name__ == "__main__":
    sys.exit(cluster(sys.argv[2]) if sys.argv[1] == "cluster" else work(*sys.argv[1:]))
