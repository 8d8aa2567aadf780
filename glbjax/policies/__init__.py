"""Bandit algorithms. `glbjax.protocol` has the parts for writing another."""

from glbjax.policies.ada_ofu_ecolog import AdaOFUECOLog
from glbjax.policies.beta_ts import BetaTS
from glbjax.policies.boltzmann import Boltzmann
from glbjax.policies.emk import EMK
from glbjax.policies.ensemble import EnsembleSampling
from glbjax.policies.epsilon_greedy import EpsilonGreedy
from glbjax.policies.evill import EVILL
from glbjax.policies.glb_omd import GLBOMD
from glbjax.policies.glm_fpl import GLMFPL
from glbjax.policies.glm_tsl import GLMTSL
from glbjax.policies.glm_ucb import GLMUCB
from glbjax.policies.gloc import GLOC
from glbjax.policies.gloc_ts import GLOCTS
from glbjax.policies.greedy import Greedy
from glbjax.policies.lin_phe import LinPHE
from glbjax.policies.lin_ts import LinTS
from glbjax.policies.ofu_log import OFULog
from glbjax.policies.ofu_log_plus import OFULogPlus
from glbjax.policies.ofu_log_r import OFULogR
from glbjax.policies.ofuglb import OFUGLB
from glbjax.policies.ofuglb_e import OFUGLBe
from glbjax.policies.oful import OFUL
from glbjax.policies.ol2m import OL2M
from glbjax.policies.rs_glin_cb import RSGLinCB
from glbjax.policies.sglm_phe import SGLMPHE
from glbjax.policies.sglm_phe_rs import SGLMPHERS
from glbjax.policies.sup_lin_ucb import SupLinUCB
from glbjax.policies.ts_ecolog import TSECOLog
from glbjax.policies.ucb import UCB
from glbjax.policies.uniform import Uniform

__all__ = [
    "EMK",
    "EVILL",
    "GLBOMD",
    "GLMFPL",
    "GLMTSL",
    "GLMUCB",
    "GLOC",
    "GLOCTS",
    "OFUGLB",
    "OFUL",
    "OL2M",
    "SGLMPHE",
    "SGLMPHERS",
    "UCB",
    "AdaOFUECOLog",
    "BetaTS",
    "Boltzmann",
    "EnsembleSampling",
    "EpsilonGreedy",
    "Greedy",
    "LinPHE",
    "LinTS",
    "OFUGLBe",
    "OFULog",
    "OFULogPlus",
    "OFULogR",
    "RSGLinCB",
    "SupLinUCB",
    "TSECOLog",
    "Uniform",
]
