"""Langevin Monte Carlo for Thompson sampling (Russo et al. 2018; Xu et al. 2022)."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from glbjax.policies.parts.fitted import Fits, Fitted
from glbjax.protocol import Arm, Decision, Feedback, History, Observation, Policy, Problem, Warmup, fields, keys, scope
from glbjax.protocol.matrices import raised, whitened
from glbjax.protocol.warmup import DESIGNS


class LangevinTS(Policy):
    """Thompson sampling by Langevin steps on the penalised loss F (Russo et al. 2018; Xu et al. 2022).

    Each round starts from the fit. With H the Hessian there and h the step size, a step adds -h·H⁻¹·∇F +
    scale·√(2h)·H^(-1/2)·N(0, I). So the steps need no tuning to the units of the features, and the code of Xu et al.,
    whose plain steps do, is not copied. A move along the gradient is never longer, in the norm of H, than the way back
    to the fit. That keeps the chain finite where the curvature is over 1/h times that at the fit.

    The draws are approximate, since no step is rejected. For Gaussian rewards, their distribution after n steps is
    N(fit, scale²·H⁻¹·(1 - (1 - h)^(2n)) / (1 - h/2)). At the defaults that variance is 0.9% above the posterior's.

    Args:
        scale: Multiplies the noise, so the target's density is exp(-F / scale²).
        ridge: The precision of the prior.
        steps: The steps in each round. Each reads the whole history. Russo et al. take 200 of size 0.01.
        step_size: h, between 0 and 1.
        warmup: Rounds of exploration before the first fit; by default none.
        warmup_design: How the warm-up chooses its arms: "g-optimal" or "uniform".
    """

    scale: float = fields.nonnegative("scale", 1.0)
    ridge: float = fields.positive("ridge", 1.0)
    steps: int = fields.whole("steps", 40, minimum=1, maximum=100_000)
    step_size: float = fields.probability("step_size", 0.05)
    warmup: int | None = fields.whole("warmup", None, minimum=0)
    warmup_design: str = fields.choice("warmup_design", DESIGNS)
    paper_scope = scope.Scope("Russo et al. (2018); Xu et al. (2022)", "fit + steps·gradient", scope.WHOLE_LINE)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Fitted:
        warmup = Warmup.start(problem, self.warmup or 0, key, self.warmup_design)
        return Fitted.start(problem, warmup)

    def select(
        self, problem: Problem, state: Fitted, observation: Observation, key: PRNGKeyArray
    ) -> tuple[Fitted, Decision]:
        state = state.with_news(problem, self.ridge, observation.t)

        def rule(noise_key: PRNGKeyArray, tie_key: PRNGKeyArray) -> tuple[Fits, Arm]:
            plain = state.plain_fit(problem, self.ridge)
            drawn = self._drawn(problem, state.history, plain.theta, noise_key)
            return (plain,), observation.arms.best(drawn, tie_key)

        return state.after_warmup(rule, observation, key)

    def update(self, problem: Problem, state: Fitted, feedback: Feedback, key: PRNGKeyArray) -> Fitted:
        return state.add(feedback)

    def _drawn(self, problem: Problem, history: History, fit: Array, key: PRNGKeyArray) -> Array:
        """The end of the chain. It moves in white coordinates u, where theta = fit + whitener·u."""
        whitener = whitened(raised(history.hessian(problem, fit, ridge=self.ridge)), jnp.eye(problem.dim))

        def theta_at(white: Array) -> Array:
            return fit + (whitener * white).sum(axis=1)

        def step(white: Array, noise: Array) -> tuple[Array, None]:
            gradient = history.gradient(problem, theta_at(white), ridge=self.ridge)
            drift = self.step_size * (gradient[:, None] * whitener).sum(axis=0)
            share = jnp.fmin(1, jnp.linalg.norm(white) / jnp.linalg.norm(drift))
            return white - share * drift + self.scale * jnp.sqrt(2 * self.step_size) * noise, None

        noises = keys.normal(key, (self.steps, problem.dim))
        white, _ = lax.scan(step, jnp.zeros(problem.dim), noises)
        return theta_at(white)
