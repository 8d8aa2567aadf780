import hypothesis
import jax
import matplotlib
import pytest
from matplotlib import pyplot

matplotlib.use("Agg")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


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
    optimised = any(mark.name in ("slow", "optimised") for mark in request.node.iter_markers())
    jax.config.update("jax_disable_most_optimizations", not optimised)
    if not optimised:
        monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")  # for subprocesses
