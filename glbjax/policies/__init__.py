"""Bandit algorithms. `glbjax.protocol` has the parts for writing another."""

from glbjax.policies.ada_ofu_ecolog import AdaOFUECOLog
from glbjax.policies.amm_ucb import AMMUCB
from glbjax.policies.beta_ts import BetaTS
from glbjax.policies.boltzmann import Boltzmann
from glbjax.policies.bootstrap_ts import BootstrapTS
from glbjax.policies.cmm_ucb import CMMUCB
from glbjax.policies.colstim import CoLSTIM
from glbjax.policies.domd_glb import DOMDGLB
from glbjax.policies.double_ts import DoubleTS
from glbjax.policies.dueling_ofuglb import DuelingOFUGLB
from glbjax.policies.dueling_phe import DuelingPHE
from glbjax.policies.emk import EMK
from glbjax.policies.ensemble import EnsembleSampling
from glbjax.policies.epsilon_greedy import EpsilonGreedy
from glbjax.policies.evill import EVILL
from glbjax.policies.forgetting import Forgetting
from glbjax.policies.g_optimal import GOptimal
from glbjax.policies.giro import Giro
from glbjax.policies.glb_omd import GLBOMD
from glbjax.policies.glb_weight_ucb import GLBWeightUCB
from glbjax.policies.glm_fpl import GLMFPL
from glbjax.policies.glm_tsl import GLMTSL
from glbjax.policies.glm_ucb import GLMUCB
from glbjax.policies.gloc import GLOC
from glbjax.policies.gloc_ts import GLOCTS
from glbjax.policies.greedy import Greedy
from glbjax.policies.ids import IDS
from glbjax.policies.langevin_ts import LangevinTS
from glbjax.policies.lin_phe import LinPHE
from glbjax.policies.lin_ts import LinTS
from glbjax.policies.lin_ts_rs import LinTSRS
from glbjax.policies.log_ucb1 import LogUCB1
from glbjax.policies.log_ucb2 import LogUCB2
from glbjax.policies.max_in_p import MaxInP
from glbjax.policies.max_pair_ucb import MaxPairUCB
from glbjax.policies.ofu_ecolog import OFUECOLog
from glbjax.policies.ofu_log import OFULog
from glbjax.policies.ofu_log_plus import OFULogPlus
from glbjax.policies.ofu_log_r import OFULogR
from glbjax.policies.ofuglb import OFUGLB
from glbjax.policies.ofuglb_e import OFUGLBe
from glbjax.policies.oful import OFUL
from glbjax.policies.oful_rs import OFULRS
from glbjax.policies.ol2m import OL2M
from glbjax.policies.phe import PHE
from glbjax.policies.polya_gamma_ts import PolyaGammaTS
from glbjax.policies.qgloc import QGLOC
from glbjax.policies.rage_glm import RAGEGLM
from glbjax.policies.rcdb import RCDB
from glbjax.policies.rets_glb import ReTSGLB
from glbjax.policies.rs_glin_cb import RSGLinCB
from glbjax.policies.sc_d_glucb import SCDGLUCB
from glbjax.policies.scb_weight_ucb import SCBWeightUCB
from glbjax.policies.sglm_phe import SGLMPHE
from glbjax.policies.sglm_phe_rs import SGLMPHERS
from glbjax.policies.square_cb import SquareCB
from glbjax.policies.sup_cb_glm import SupCBGLM
from glbjax.policies.sup_lin_ucb import SupLinUCB
from glbjax.policies.ts_ecolog import TSECOLog
from glbjax.policies.ucb import UCB
from glbjax.policies.ucb_glm import UCBGLM
from glbjax.policies.uniform import Uniform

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
