from collections import Counter
from pathlib import Path

import hypothesis
import jax
import matplotlib
import pytest
from matplotlib import pyplot

import glbjax  # noqa: F401  It must be imported before JAX computes anything.

matplotlib.use("Agg")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")

SAMPLE_STRIDE = 7
MAPS = Path("/proc/self/maps")


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="keep only a fixed sample of the slow tests of each file")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--sample"):
        return
    seen, kept = Counter(), []
    for item in items:
        if item.get_closest_marker("slow"):
            if seen[item.path] % SAMPLE_STRIDE == 0:
                kept.append(item)
            seen[item.path] += 1
    items[:] = kept


@pytest.fixture(autouse=True)
def spare_memory_maps():
    """Each program in JAX's own caches holds some, and Linux allows a process 65,530."""
    yield
    if MAPS.exists() and MAPS.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def no_compiling(monkeypatch):
    """Fails the test if a simulation gets as far as compiling."""

    def fail(*_):
        pytest.fail("the simulation began to compile")

    monkeypatch.setattr("glbjax.engine.pairing.Pairing.compile", fail)
    monkeypatch.setattr("glbjax.engine.pairing.Pairing.segments", fail)


@pytest.fixture(autouse=True)
def short_compiles(request, monkeypatch):
    """Most tests compile for far longer than they run, so their code is not optimised."""
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")
    jax.config.update("jax_enable_compilation_cache", False)
    marks = {mark.name for mark in request.node.iter_markers()}
    optimised = bool(marks & {"slow", "optimised"}) and "unoptimised" not in marks
    jax.config.update("jax_disable_most_optimizations", not optimised)
    if not optimised:
        monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")  # for subprocesses
