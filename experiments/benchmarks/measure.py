"""Timing and reporting for all benchmarks."""

import importlib.metadata
import platform
import statistics
import time
from pathlib import Path

import jax


def seconds(run):
    began = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - began


def first_and_warm(run, repeats=3):
    """The first call, which compiles, and the median of the later ones."""
    return seconds(run), statistics.median(seconds(run) for _ in range(repeats))


def print_machine(*packages):
    device, cpuinfo = jax.devices()[0], Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.processor())
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", *packages))
    print(f"{cpu if device.platform == 'cpu' else device.device_kind}; {versions}\n")


def print_row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )
