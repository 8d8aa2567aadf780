import os
import tempfile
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

SHARES = 4
MAPS = Path("/proc/self/maps")


def pytest_addoption(parser):
    parser.addoption("--share", help=f"a commit's hash, which picks one in {SHARES} of the slow tests")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--share") is None:
        return
    share = int(config.getoption("--share"), 16) % SHARES
    slow = [item for item in items if item.get_closest_marker("slow")]
    left_out = set(slow) - set(slow[share::SHARES])
    items[:] = [item for item in items if item not in left_out]


def pytest_configure(config):
    """One run's workers and subprocesses share their compiled code, in a folder that no other run sees."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="glbjax-tests-")
        os.environ["XDG_CACHE_HOME"] = folder.name
        config.add_cleanup(folder.cleanup)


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

    monkeypatch.setattr("glbjax.engine.block.Block.program", fail)


@pytest.fixture(autouse=True)
def short_compiles(request, monkeypatch):
    """Most tests compile for far longer than they run, so their code is not optimised."""
    optimised = request.node.get_closest_marker("optimised") is not None
    jax.config.update("jax_disable_most_optimizations", not optimised)
    if not optimised:
        monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")  # for subprocesses
