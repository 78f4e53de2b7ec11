"""Keeps a child process from outliving its parent."""

import multiprocessing
import os
import signal
import threading


def exit_with_parent() -> None:
    """Call it in a `multiprocessing` child. It holds even if the parent is killed with SIGKILL."""
    if (parent := multiprocessing.parent_process()) is None:
        raise RuntimeError("this process was not started by multiprocessing")

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def start_worker() -> None:
    """For a pool's processes. Ctrl-C is their parent's to handle."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent()
