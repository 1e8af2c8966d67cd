"""The hardware and the versions behind a run."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

import jax

from benchmarks.harness.tasks import isolated
from jaxbf.runtime.devices import worker_count

LIBRARIES = ["jaxbf", "jax", "jaxlib", "numpy", "scipy", "numpyro"]
PEERS = ["numba", "blackjax", "nautilus-sampler", "pymc"]


def describe():
    """Asked of another process, so that this one takes no accelerator memory from the tasks."""
    (hardware,) = isolated(_hardware, patience=300)
    if "backend" not in hardware:
        raise RuntimeError(f"JAX could not start on this machine: {hardware}")
    versions = {name: _version(name) for name in LIBRARIES + PEERS}
    return {"hardware": hardware, "versions": {"python": platform.python_version()} | versions}


def _hardware():
    yield {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
        "cores": len(os.sched_getaffinity(0)) if platform.system() == "Linux" else os.cpu_count(),
        "memory_gigabytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9,
        "backend": jax.default_backend(),
        "devices": [device.device_kind for device in jax.local_devices()],
        "workers": worker_count(),
    }


def _processor():
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return found[1] if found else platform.processor()


def _version(package):
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def caption(hardware, versions):
    kinds = hardware["devices"]
    if hardware["backend"] == "cpu":
        return f"{hardware['cores']} cores of {hardware['processor']}, JAX {versions['jax']}"
    return f"{len(kinds)} × {kinds[0]}, JAX {versions['jax']}"
