"""Native PPO (Schulman and others, 2017), for the symmetric and memory networks, and the base of `generic_ppo.py`.

With networks this small, Stable-Baselines3's per-step overhead dominates. Here the `LearnedAgent` that will be
saved collects the rollouts in NumPy, and torch only takes the gradient steps. Arrays are indexed
(feature, step, env).
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from coinrace.agents.learned.advantages import estimate_advantages
from coinrace.agents.learned.architecture import (
    check_saved_shapes,
    get_actor_shapes,
    initialize_weights,
)
from coinrace.agents.learned.card import PolicyCard
from coinrace.agents.learned.critic import Critic, compute_values, get_critic_shapes
from coinrace.agents.learned.memory import build_memory_network
from coinrace.agents.learned.networks import Symmetry, forward_symmetric_actor
from coinrace.agents.learned.policy import LearnedAgent
from coinrace.agents.learned.settings import NativePPOSettings
from coinrace.agents.learned.teacher import TeacherFactory
from coinrace.agents.learned.training_task import (
    build_training_problem,
    shape_rewards,
)
from coinrace.envs.checks import require_extra
from coinrace.envs.interfaces.batch import Batch
from coinrace.envs.problem import Problem
from coinrace.envs.records import Array

with require_extra("rl"):
    import torch

MAX_GRAD_NORM = 0.5
WARMUP_FRACTION = 0.1  # the fraction of the budget over which the actor's learning rate rises


class RolloutBuffer(NamedTuple):
    """The data of one rollout, as NumPy arrays or torch tensors with the env on the last axis."""

    inputs: Any
    critic_features: Any
    episode_starts: Any
    actions: Any
    logprobs: Any  # of `actions`, under the policy that sampled them
    advantages: Any
    returns: Any
    initial_state: Any  # the recurrent state before the first step


class PPOTrainer:
    """Trains one policy on one problem.

    Args:
        card: The card that describes the network on `problem`.
        settings: The learner's settings.
        problem: The problem to train on.
        seed: The seed of the initial weights, the envs and the sampling.
        start_arrays: The weights to resume from. The critic's are ignored unless all of their shapes match.
        make_teacher: The source of the gaps that replace the rewards, if `reward` is `gap`.

    Raises:
        InputError: If `start_arrays` does not match the actor's shapes.
    """

    def __init__(
        self,
        card: PolicyCard,
        settings: NativePPOSettings,
        problem: Problem,
        seed: int,
        start_arrays: Mapping[str, Array] | None = None,
        make_teacher: TeacherFactory | None = None,
    ) -> None:
        self.settings = settings
        self.generator = np.random.default_rng(seed)
        self.envs = Batch(build_training_problem(problem, settings), settings.num_envs)
        self.teacher = make_teacher(self.envs.problem, settings.num_envs) if make_teacher else None
        self.envs.seed(seed)
        self.observations = self.envs.reset()
        self.episode_starts = np.ones(settings.num_envs, bool)

        arrays = self._build_networks(card)
        if start_arrays is not None:
            restore_arrays(arrays, start_arrays)
        self.policy = LearnedAgent(card, arrays)
        self.state: Any = np.zeros((settings.num_envs, self.policy.memory_size), np.float32)
        # The tensors share their storage with the policy's arrays, so each gradient step updates the policy.
        self.tensors = {name: torch.from_numpy(array).requires_grad_() for name, array in arrays.items()}
        self.actor_weights = _select_by_prefix(self.tensors, "actor.")
        self.critic_weights = _select_by_prefix(self.tensors, "critic.")
        policy_tensors = [tensor for name, tensor in self.tensors.items() if not name.startswith("critic.")]
        self.optimizer = torch.optim.Adam(
            [{"params": policy_tensors}, {"params": [*self.critic_weights.values()]}], eps=1e-5, fused=True
        )

    def _build_networks(self, card: PolicyCard) -> dict[str, Array]:
        """Store the architectures of the actor and the critic, and return their initial arrays."""
        self.symmetry = Symmetry(*card["symmetry"])
        self.memory_network = build_memory_network(card) if card["network"] == "memory" else None
        self.critic = Critic(self.symmetry, self.settings.critic)
        inputs = np.zeros((card["frames"] * card["inputs"], self.settings.num_envs))
        state = np.zeros(
            (self.settings.num_envs, self.memory_network.state_size if self.memory_network else 0)
        )
        arrays = self._initialize_arrays(card, len(self._extract_critic_features(inputs, state)))
        if self.symmetry.head == "name":  # a policy that names a coin immediately never explores tossing
            arrays["actor.item_bias"][1] = -6
        if card["outputs"] == 1 and "actor.item_bias" in arrays:
            arrays["actor.item_bias"] += 2  # the initial stake is ±1 when the experts agree
        return arrays

    def _initialize_arrays(self, card: PolicyCard, critic_input_size: int) -> dict[str, Array]:
        critic_shapes = get_critic_shapes(critic_input_size)
        arrays = {
            f"{prefix}.{name}": array
            for prefix, shapes in [("actor", get_actor_shapes(card)), ("critic", critic_shapes)]
            for name, array in initialize_weights(shapes, self.generator, output_gain=0.01).items()
        }
        if card["outputs"] == 1:
            arrays["log_std"] = np.full(1, self.settings.log_std_init, np.float32)
        return arrays

    def run_updates(self, total_steps: int) -> Iterator[int]:
        """Alternate rollouts and gradient steps.

        Args:
            total_steps: The budget in environment steps, which is rounded up to whole rollouts.

        Yields:
            The number of steps taken, after each update.
        """
        settings = self.settings
        rollout_size = settings.num_envs * settings.n_steps
        minibatch_count = min(math.ceil(rollout_size / settings.batch_size), settings.num_envs)
        actor_group, critic_group = self.optimizer.param_groups
        for global_step in range(0, total_steps, rollout_size):
            decay_factor = 1 - (1 - settings.final_rate) * global_step / total_steps
            # Without a warm-up, the actor would fit the errors of the untrained critic.
            warmup_factor = min(global_step / total_steps / WARMUP_FRACTION, 1) ** 2 if settings.gamma else 1
            actor_group["lr"] = settings.learning_rate * (warmup_factor * decay_factor)
            critic_group["lr"] = settings.learning_rate * decay_factor
            rollout = self.collect_rollout()
            if self.finish_count < (settings.min_finishes or 0):
                actor_group["lr"] = 0.0  # without rewards, the advantages are only the critic's errors
            for _ in range(settings.n_epochs):
                # A minibatch holds whole sequences, since the recurrent state must be recomputed in order.
                permutation = self.generator.permutation(settings.num_envs)
                for env_indices in np.array_split(permutation, minibatch_count):
                    tensors = (torch.from_numpy(array.take(env_indices, axis=-1)) for array in rollout)
                    self.optimizer.zero_grad()
                    self._compute_loss(RolloutBuffer(*tensors), settings.ent_coef * decay_factor).backward()
                    for weights in (self.actor_weights, self.critic_weights):
                        torch.nn.utils.clip_grad_norm_(weights.values(), MAX_GRAD_NORM, foreach=True)
                    self.optimizer.step()
            yield global_step + rollout_size

    def collect_rollout(self) -> RolloutBuffer:
        """Take `n_steps` steps in every env, and estimate each action's advantage.

        Returns:
            The rollout, as NumPy arrays.
        """
        settings = self.settings
        initial_state = self.state.T
        transitions = [self._step_envs() for _ in range(settings.n_steps)]
        inputs, critic_features, scores, episode_starts, actions, rewards, terminated, truncated = (
            np.stack(column, axis=-2) for column in zip(*transitions)
        )
        self.finish_count = np.count_nonzero(rewards > 0 if settings.reward == "finish" else terminated)
        values = np.zeros((settings.n_steps + 1, settings.num_envs), np.float32)
        with torch.no_grad():
            logprobs = self.evaluate_actions(torch.from_numpy(scores), torch.from_numpy(actions))[0].numpy()
            if settings.gamma:
                next_inputs, _, next_state = self._run_actor()
                next_features = self._extract_critic_features(next_inputs, next_state)
                for step, features in enumerate([*critic_features.swapaxes(0, 1), next_features]):
                    values[step] = compute_values(self.critic_weights, torch.from_numpy(features)).numpy()
        if settings.reward == "finish":
            # No return exceeds the terminal reward. A critic that drifts above it would teach the actor to stall.
            values = values.clip(0, settings.reward_scale)
        advantages = estimate_advantages(
            rewards, values, terminated, truncated, settings.gamma, settings.gae_lambda
        )
        returns = advantages + values[:-1]
        return RolloutBuffer(
            inputs, critic_features, episode_starts, actions, logprobs, advantages, returns, initial_state
        )

    def _step_envs(self) -> tuple[Array, ...]:
        inputs, scores, self.state = self._run_actor()
        critic_features = self._extract_critic_features(inputs, self.state)
        episode_starts = self.episode_starts
        actions = self._sample_actions(scores)
        env_actions = actions.clip(-1, 1) if self.policy.action_space.shape else actions
        if self.teacher:
            gaps = self.teacher.compute_gaps(self.envs.arrays, env_actions)
        self.observations, rewards, terminated, truncated, done_count = self.envs.step(env_actions)
        self.episode_starts = terminated | truncated
        rewards = shape_rewards(self.settings, -gaps if self.teacher else rewards, terminated)
        if done_count:
            self.envs.restart(np.flatnonzero(self.episode_starts), self.observations)
        if self.settings.reward == "finish":  # truncation counts as termination with reward 0
            terminated = self.episode_starts
            truncated = np.zeros_like(truncated)
        return inputs, critic_features, scores, episode_starts, actions, rewards, terminated, truncated

    def _compute_loss(self, minibatch: RolloutBuffer, ent_coef: float) -> Any:
        """-min(ratio * A, clip(ratio) * A) - ent_coef * entropy + vf_coef * (V - return)²."""
        settings = self.settings
        scores, critic_features = self.recompute_outputs(minibatch)
        logprobs, entropy = self.evaluate_actions(scores, minibatch.actions.flatten())
        advantages = minibatch.advantages.flatten()
        advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
        ratio = (logprobs - minibatch.logprobs.flatten()).exp()
        clipped_ratio = ratio.clamp(1 - settings.clip_range, 1 + settings.clip_range)
        pg_loss = -torch.minimum(ratio * advantages, clipped_ratio * advantages).mean()
        loss = pg_loss - ent_coef * entropy.mean()
        if settings.gamma:  # with gamma=0, the mean reward is a sufficient baseline
            values = compute_values(self.critic_weights, critic_features)
            v_loss = (values - minibatch.returns.flatten()).square().mean()
            loss = loss + settings.vf_coef * v_loss
        return loss

    def recompute_outputs(self, minibatch: RolloutBuffer) -> tuple[Any, Any]:
        """Run the actor on a rollout's inputs in torch, with the current weights.

        Args:
            minibatch: A rollout, as tensors.

        Returns:
            The differentiable scores (output, step × env), and the critic's input (feature, step × env).
        """
        return self._recompute_scores(minibatch), minibatch.critic_features.flatten(1)

    def _recompute_scores(self, minibatch: RolloutBuffer) -> Any:
        inputs = minibatch.inputs.flatten(1)
        weights = self.actor_weights
        if self.memory_network is None:
            return forward_symmetric_actor(torch, self.symmetry, weights, inputs, self.policy.card["outputs"])
        states = [minibatch.initial_state]
        for observations, state_mask in zip(minibatch.inputs.unbind(1), (~minibatch.episode_starts).float()):
            states.append(
                self.memory_network.update_state(torch, weights, observations, states[-1] * state_mask)
            )
        return self.memory_network.score_actions(torch, weights, inputs, torch.cat(states[1:], dim=1))

    def evaluate_actions(self, scores: Any, actions: Any) -> tuple[Any, Any]:
        """Evaluate the categorical distribution of the logits, or the Gaussian around the stake.

        Args:
            scores: A tensor with the outputs on axis 0.
            actions: A tensor with the remaining axes of `scores`.

        Returns:
            The actions' log-probabilities and the entropy; for a stake, both up to an additive constant.
        """
        if len(scores) == 1:
            log_std = self.tensors["log_std"]
            return -((actions - scores[0]) / log_std.exp()).square() / 2 - log_std, log_std
        logprobs = scores.log_softmax(dim=0)
        return logprobs.gather(0, actions[None])[0], -(logprobs.exp() * logprobs).sum(dim=0)

    def _run_actor(self) -> tuple[Array, Array, Array]:
        """Return the network's current inputs, its scores and the next state, without advancing the state."""
        scores, state = self.policy.run_network(self.observations, self.state, self.episode_starts)
        assert state is not None
        inputs = state if self.symmetry.frame_count > 1 else self.observations
        return inputs.T, scores.T, state

    def _extract_critic_features(self, inputs: Array, state: Array) -> Array:
        if not self.settings.gamma:
            return inputs[:0]
        return self.critic.extract_features(inputs, state.T, self.envs.arrays)

    def _sample_actions(self, scores: Array) -> Any:
        if len(scores) == 1:
            noise = self.generator.standard_normal(scores.shape[1], np.float32)
            return scores[0] + np.exp(self.policy.arrays["log_std"]) * noise
        return sample_categorical(scores, self.generator)


def sample_categorical(logits: Array, generator: np.random.Generator) -> Any:
    """Sample one index from the softmax of each column.

    Args:
        logits: An array with shape (output, env).
        generator: The source of randomness.

    Returns:
        An integer array with shape (env,).
    """
    cumulative_weights = np.exp(logits - logits.max(axis=0)).cumsum(axis=0)
    thresholds = cumulative_weights[-1] * generator.random(logits.shape[1], np.float32)
    return (cumulative_weights[:-1] < thresholds).sum(axis=0)


def _select_by_prefix[Value](values: Mapping[str, Value], prefix: str) -> dict[str, Value]:
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def restore_arrays(arrays: Mapping[str, Array], start_arrays: Mapping[str, Array]) -> None:
    """Copy the saved actor into `arrays`, and the saved critic too if all of its shapes match.

    Args:
        arrays: The new policy's arrays, which are overwritten.
        start_arrays: The saved policy's arrays.

    Raises:
        InputError: If `start_arrays` does not match the actor's shapes.
    """
    critic_names = [name for name in arrays if name.startswith("critic.")]
    shapes = {name: array.shape for name, array in arrays.items()}
    if any(name not in start_arrays or start_arrays[name].shape != shapes[name] for name in critic_names):
        shapes = {name: shape for name, shape in shapes.items() if name not in critic_names}
    check_saved_shapes(start_arrays, shapes)
    for name in shapes:
        arrays[name][...] = start_arrays[name]
