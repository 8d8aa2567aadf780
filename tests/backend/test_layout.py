"""The rules of the architecture page that import-linter does not check."""

import dataclasses
import graphlib
import importlib
import inspect
import pkgutil
import re

import grimp
import jax
import numpy as np
import pytest
from helpers import final, forget_code
from pages import ROOT

import glbjax as gb
from glbjax._backend import batching, executable, faulty_sums

PROTOCOLS = [getattr(gb.protocol, name) for name in ("Policy", "Instance", "Environment", "Family", "Metric")]


def test_no_import_cycle():
    graph = grimp.build_graph("glbjax", cache_dir=None, exclude_type_checking_imports=True)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


def test_only_the_backend_and_the_kernels_know_a_platform_an_option_or_a_barrier():
    words = re.compile(r"""["'](cpu|gpu|cuda|tpu)["']|xla_|\bmaterialize\(|optimization_barrier|default_backend""")
    knowing = {path.parent.name for path in (ROOT / "glbjax").rglob("*.py") if words.search(path.read_text("utf-8"))}
    assert knowing == {"_backend", "kernel", "kernels"}


def test_policies_and_metrics_extend_their_protocol_and_deeper_classes_name_their_base():
    modules = [one.name for one in pkgutil.walk_packages(gb.__path__, "glbjax.") if "__main__" not in one.name]
    classes = {
        kind for name in modules for _, kind in inspect.getmembers(importlib.import_module(name), inspect.isclass)
    }
    deep = [
        kind
        for kind in classes - set(PROTOCOLS)
        if issubclass(kind, tuple(PROTOCOLS)) and kind.__base__ not in PROTOCOLS
    ]
    assert deep and not [kind for kind in deep if issubclass(kind, gb.protocol.Policy | gb.protocol.Metric)]
    for kind in deep:
        assert f"`{kind.__base__.__name__}`" in kind.__doc__ or f"`{kind.__name__}`" in kind.__base__.__doc__, kind


@pytest.mark.parametrize("kind", gb.policies.__all__)
def test_a_policy_reads_from_top_to_bottom_and_declares_nothing_in_private(kind):
    own = vars(getattr(gb.policies, kind))
    assert {"init", "select", "update", "paper_scope"} <= own.keys()
    assert not [field for field in dataclasses.fields(getattr(gb.policies, kind)) if field.name.startswith("_")]


def test_xla_still_knows_our_options():
    """A version of JAX that drops one would otherwise only make runs slower. The older emitters are known to go."""
    dropped = executable._CPU_OPTIONS.keys() - executable.compiler_options("cpu").keys()
    assert dropped <= (set() if jax.__version__ == "0.10.2" else {"xla_cpu_use_fusion_emitters"})


@pytest.mark.slow
def test_the_results_do_not_rest_on_the_tuning(monkeypatch):
    env = gb.envs.ChangingArms(dim=2, n_arms=4, theta_norm=1.5, family=gb.families.Bernoulli())

    def regret():
        forget_code()
        return final(gb.simulate(env, gb.policies.Greedy(), horizon=60, seeds=8, block_size=8, tolerance=1e-5))

    tuned = regret()
    with monkeypatch.context() as patch:
        patch.setattr(executable, "_CPU_OPTIONS", {faulty_sums.OPTION: ""})
        patch.setattr(batching, "_settle", lambda array, _: array)
        np.testing.assert_allclose(regret(), tuned, rtol=1e-9)
    forget_code()
