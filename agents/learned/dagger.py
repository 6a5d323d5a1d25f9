"""Online DAgger: a generic network plays, and is fitted to the optimal actions at the states that it visits.

The loss is -log π(a* | history), or (stake - a*)² for a stake. Simulation is cheap, so each rollout is discarded
after its update, and no data set is accumulated.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from coinrace.agents.learned.architecture import get_actor_shapes, initialize_weights
from coinrace.agents.learned.card import PolicyCard
from coinrace.agents.learned.generic_networks import build_encoder, encode_observations, forward_head
from coinrace.agents.learned.policy import LearnedAgent, StepCallback
from coinrace.agents.learned.ppo import MAX_GRAD_NORM, restore_arrays, sample_categorical
from coinrace.agents.learned.settings import DaggerSettings
from coinrace.agents.learned.teacher import Teacher, TeacherFactory
from coinrace.envs.checks import require_extra
from coinrace.envs.interfaces.batch import Batch
from coinrace.envs.problem import Problem
from coinrace.envs.records import Array

with require_extra("rl"):
    import torch


def train_dagger(
    card: PolicyCard,
    settings: DaggerSettings,
    problem: Problem,
    seed: int,
    start: LearnedAgent | None,
    on_step: StepCallback,
    make_teacher: TeacherFactory,
) -> LearnedAgent:
    """Train a `gru` or a `transformer` to imitate the optimal agent.

    Args:
        card: The new policy's card. Its `steps` is updated in place.
        settings: The learner's settings.
        problem: The problem to train on.
        seed: The seed of the initial weights, the envs and the sampling.
        start: The policy to resume from, if any.
        on_step: Called before the first update, and after each.
        make_teacher: The source of the optimal actions.

    Returns:
        The policy after the last update.

    Raises:
        InputError: If `start` has other shapes, or the problem has no known optimum.
    """
    generator = np.random.default_rng(seed)
    weights = initialize_weights(get_actor_shapes(card), generator, output_gain=0.01)
    arrays = {f"actor.{name}": array for name, array in weights.items()}
    if start is not None:
        restore_arrays(arrays, start.arrays)
    policy = LearnedAgent(card, arrays)
    # The tensors share their storage with the policy's arrays, so each gradient step updates the policy.
    tensors = {name: torch.from_numpy(array).requires_grad_() for name, array in weights.items()}
    optimizer = torch.optim.Adam(tensors.values(), fused=True)
    encoder = build_encoder(card)

    envs = Batch(problem, settings.num_envs)
    envs.seed(seed)
    teacher = make_teacher(problem, settings.num_envs)
    rollouts = _iterate_rollouts(policy, envs, teacher, settings.n_steps, generator)
    rollout_size = settings.num_envs * settings.n_steps
    minibatch_count = min(math.ceil(rollout_size / settings.batch_size), settings.num_envs)
    take_snapshot = functools.partial(LearnedAgent, card, arrays)
    on_step(0, take_snapshot)
    for global_step in range(0, settings.steps, rollout_size):
        decay_factor = 1 - (1 - settings.final_rate) * global_step / settings.steps
        optimizer.param_groups[0]["lr"] = settings.learning_rate * decay_factor
        initial_state, inputs, starts, labels = map(torch.from_numpy, next(rollouts))
        for _ in range(settings.n_epochs):
            for indices in np.array_split(generator.permutation(settings.num_envs), minibatch_count):
                features, _ = encoder.encode(
                    torch, tensors, inputs[:, indices], starts[:, indices], initial_state[indices]
                )
                scores = forward_head(tensors, features.flatten(0, 1))
                optimizer.zero_grad()
                _compute_loss(scores, labels[:, indices].flatten()).backward()
                torch.nn.utils.clip_grad_norm_(tensors.values(), MAX_GRAD_NORM, foreach=True)
                optimizer.step()
        card["steps"] += rollout_size
        on_step(global_step + rollout_size, take_snapshot)
    return policy


def _iterate_rollouts(
    policy: LearnedAgent, envs: Batch, teacher: Teacher, step_count: int, generator: np.random.Generator
) -> Iterator[tuple[Array, ...]]:
    """Yield the initial state, and the inputs, episode starts and optimal actions indexed (step, env)."""
    observations = envs.reset()
    starts = np.ones(envs.num_envs, bool)
    all_envs = np.ones(envs.num_envs, bool)
    state: Any = np.zeros((envs.num_envs, policy.memory_size), np.float32)
    while True:
        initial_state = state
        transitions = []
        for _ in range(step_count):
            labels = teacher.compute_optimal_actions(envs.arrays, observations, all_envs)
            transitions.append((encode_observations(policy.card, observations), starts, labels))
            scores, state = policy.run_network(observations, state, starts)
            actions = sample_categorical(scores.T, generator) if policy.has_logits else scores.clip(-1, 1)
            observations, _, terminated, truncated, done_count = envs.step(actions)
            starts = terminated | truncated
            if done_count:
                envs.restart(np.flatnonzero(starts), observations)
        yield initial_state, *map(np.stack, zip(*transitions))


def _compute_loss(scores: Any, labels: Any) -> Any:
    if scores.shape[1] == 1:
        return (scores[:, 0] - labels).square().mean()
    return torch.nn.functional.cross_entropy(scores, labels)
