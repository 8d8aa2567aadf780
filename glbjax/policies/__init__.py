"""Bandit algorithms. `glbjax.protocol` has the parts for writing another."""

from glbjax.policies.armwise.beta_ts import BetaTS
from glbjax.policies.armwise.giro import Giro
from glbjax.policies.armwise.phe import PHE
from glbjax.policies.armwise.ucb import UCB
from glbjax.policies.armwise.uniform import Uniform
from glbjax.policies.best_arm.g_optimal import GOptimal
from glbjax.policies.best_arm.rage_glm import RAGEGLM
from glbjax.policies.best_arm.rets_glb import ReTSGLB
from glbjax.policies.drift.domd_glb import DOMDGLB
from glbjax.policies.drift.forgetting import Forgetting
from glbjax.policies.drift.glb_weight_ucb import GLBWeightUCB
from glbjax.policies.drift.sc_d_glucb import SCDGLUCB
from glbjax.policies.drift.scb_weight_ucb import SCBWeightUCB
from glbjax.policies.duels.colstim import CoLSTIM
from glbjax.policies.duels.double_ts import DoubleTS
from glbjax.policies.duels.dueling_ofuglb import DuelingOFUGLB
from glbjax.policies.duels.dueling_phe import DuelingPHE
from glbjax.policies.duels.max_in_p import MaxInP
from glbjax.policies.duels.max_pair_ucb import MaxPairUCB
from glbjax.policies.duels.rcdb import RCDB
from glbjax.policies.linear.amm_ucb import AMMUCB
from glbjax.policies.linear.cmm_ucb import CMMUCB
from glbjax.policies.linear.lin_phe import LinPHE
from glbjax.policies.linear.lin_ts import LinTS
from glbjax.policies.linear.lin_ts_rs import LinTSRS
from glbjax.policies.linear.oful import OFUL
from glbjax.policies.linear.oful_rs import OFULRS
from glbjax.policies.linear.sup_lin_ucb import SupLinUCB
from glbjax.policies.online.ada_ofu_ecolog import AdaOFUECOLog
from glbjax.policies.online.glb_omd import GLBOMD
from glbjax.policies.online.gloc import GLOC
from glbjax.policies.online.gloc_ts import GLOCTS
from glbjax.policies.online.ofu_ecolog import OFUECOLog
from glbjax.policies.online.ol2m import OL2M
from glbjax.policies.online.qgloc import QGLOC
from glbjax.policies.online.ts_ecolog import TSECOLog
from glbjax.policies.optimistic.emk import EMK
from glbjax.policies.optimistic.glm_ucb import GLMUCB
from glbjax.policies.optimistic.log_ucb1 import LogUCB1
from glbjax.policies.optimistic.log_ucb2 import LogUCB2
from glbjax.policies.optimistic.ofu_log import OFULog
from glbjax.policies.optimistic.ofu_log_plus import OFULogPlus
from glbjax.policies.optimistic.ofu_log_r import OFULogR
from glbjax.policies.optimistic.ofuglb import OFUGLB
from glbjax.policies.optimistic.ofuglb_e import OFUGLBe
from glbjax.policies.optimistic.rs_glin_cb import RSGLinCB
from glbjax.policies.optimistic.sup_cb_glm import SupCBGLM
from glbjax.policies.optimistic.ucb_glm import UCBGLM
from glbjax.policies.randomized.boltzmann import Boltzmann
from glbjax.policies.randomized.bootstrap_ts import BootstrapTS
from glbjax.policies.randomized.ensemble import EnsembleSampling
from glbjax.policies.randomized.epsilon_greedy import EpsilonGreedy
from glbjax.policies.randomized.evill import EVILL
from glbjax.policies.randomized.glm_fpl import GLMFPL
from glbjax.policies.randomized.glm_tsl import GLMTSL
from glbjax.policies.randomized.greedy import Greedy
from glbjax.policies.randomized.ids import IDS
from glbjax.policies.randomized.langevin_ts import LangevinTS
from glbjax.policies.randomized.polya_gamma_ts import PolyaGammaTS
from glbjax.policies.randomized.sglm_phe import SGLMPHE
from glbjax.policies.randomized.sglm_phe_rs import SGLMPHERS
from glbjax.policies.randomized.square_cb import SquareCB

__all__ = [
    "AMMUCB",
    "CMMUCB",
    "DOMDGLB",
    "EMK",
    "EVILL",
    "GLBOMD",
    "GLMFPL",
    "GLMTSL",
    "GLMUCB",
    "GLOC",
    "GLOCTS",
    "IDS",
    "OFUGLB",
    "OFUL",
    "OFULRS",
    "OL2M",
    "PHE",
    "QGLOC",
    "RAGEGLM",
    "RCDB",
    "SCDGLUCB",
    "SGLMPHE",
    "SGLMPHERS",
    "UCB",
    "UCBGLM",
    "AdaOFUECOLog",
    "BetaTS",
    "Boltzmann",
    "BootstrapTS",
    "CoLSTIM",
    "DoubleTS",
    "DuelingOFUGLB",
    "DuelingPHE",
    "EnsembleSampling",
    "EpsilonGreedy",
    "Forgetting",
    "GLBWeightUCB",
    "GOptimal",
    "Giro",
    "Greedy",
    "LangevinTS",
    "LinPHE",
    "LinTS",
    "LinTSRS",
    "LogUCB1",
    "LogUCB2",
    "MaxInP",
    "MaxPairUCB",
    "OFUECOLog",
    "OFUGLBe",
    "OFULog",
    "OFULogPlus",
    "OFULogR",
    "PolyaGammaTS",
    "RSGLinCB",
    "ReTSGLB",
    "SCBWeightUCB",
    "SquareCB",
    "SupCBGLM",
    "SupLinUCB",
    "TSECOLog",
    "Uniform",
]
