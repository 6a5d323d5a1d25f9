"""The rate of a vector env inside `GapReward` and `GapInfo`, as a fraction of its plain rate.

.venv/bin/python benchmarks/gap_wrappers.py
"""

import gymnasium as gym
from timing import measure_vector_env_rate

import coinrace

ENV_IDS = ("CoinSearch-v0", "ExpertRace-v0", "CoinSearchThreeTypes-v0", "CoinBandit-v0")
ENV_COUNTS = (128, 1024, 16_384)


def measure_wrapped_rate(wrapper, env_id, num_envs):
    envs = wrapper(gym.make_vec(env_id, num_envs))
    envs.reset(seed=0)
    return measure_vector_env_rate(envs.step, envs.single_action_space, num_envs)


def main():
    print("| env | envs | plain, million steps/s | `GapReward` | `GapInfo` |\n|---|---|---|---|---|")
    for env_id in ENV_IDS:
        for num_envs in ENV_COUNTS:
            plain_rate, reward_rate, info_rate = (
                measure_wrapped_rate(wrapper, env_id, num_envs)
                for wrapper in (lambda envs: envs, coinrace.GapReward, coinrace.GapInfo)
            )
            fractions = f"{reward_rate / plain_rate:.2f} | {info_rate / plain_rate:.2f}"
            print(f"| {env_id} | {num_envs:,} | {plain_rate / 1e6:.1f} | {fractions} |")


if __name__ == "__main__":
    main()
