"""Runs a command against a real Ray cluster of two nodes on loopback, and kills a worker in the middle of a task."""

import subprocess
import sys
import time

import psutil

from shieldwall.simulation.ray_cluster import keeping_to_this_machine


def busy_workers():
    """With their nodes."""
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            if process.cmdline()[0].startswith("ray::_do"):
                found.append((process, process.ppid()))
        except (psutil.Error, IndexError):
            continue
    return found


def main(arguments):
    from ray.cluster_utils import Cluster

    cluster, nodes, killed = Cluster(), set(), 0
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, object_store_memory=100 << 20, include_dashboard=False)
        command = subprocess.Popen([sys.executable, "-m", "shieldwall", *arguments, "--ray", cluster.address])
        while command.poll() is None:
            for worker, node in busy_workers():
                nodes.add(node)
                if len(nodes) == 2 and not killed:
                    worker.kill()
                    killed += 1
            time.sleep(0.02)
    finally:
        cluster.shutdown()
    print(f"Exit {command.returncode}. Nodes that trained: {len(nodes)}. Workers killed: {killed}.")


if __name__ == "__main__":
    with keeping_to_this_machine():
        main(sys.argv[1:])
