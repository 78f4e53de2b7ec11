"""Joins a Ray cluster, or starts one on this machine."""

import functools
import logging
import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fl_core.base.errors import InputError, missing_extra


@functools.cache
def _home() -> "tempfile.TemporaryDirectory[str]":
    """It lasts as long as the process. Ray keeps a token there, which it makes only for its first cluster."""
    home = tempfile.TemporaryDirectory()
    (Path(home.name) / "ray_bootstrap_config.yaml").write_text("{}")
    return home


@contextmanager
def keeping_to_this_machine() -> Iterator[None]:
    """For starting a cluster. Ray must be imported inside it, or else it dials out to learn its own address.

    Even with its usage reports off, Ray asks three clouds' metadata addresses where it is, unless the home folder says.
    """
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    before = os.environ.copy()
    os.environ.update(quiet, HOME=_home().name, PYTHONUSERBASE=site.getuserbase())
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def joined(address: str) -> Iterator[str]:
    """Gives the address at which other processes can join too."""
    if address.lower() != "local":
        with _connection(address) as found:
            yield found
        return
    with keeping_to_this_machine(), _connection("local", include_dashboard=False) as found:
        yield found


@contextmanager
def _connection(address: str, **options: Any) -> Iterator[str]:
    try:
        import ray
    except ImportError:
        raise missing_extra("--ray", "ray") from None
    if ray.is_initialized():
        raise InputError("This process is connected to Ray already. Call ray.shutdown() first.")
    try:
        ray.init(address, logging_level=logging.ERROR, **options)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"--ray {address}: cannot join that cluster. Give HOST:PORT, or local. ({error})") from None
    try:
        yield ray.get_runtime_context().gcs_address
    finally:
        ray.shutdown()
