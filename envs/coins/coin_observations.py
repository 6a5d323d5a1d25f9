"""The observation of `BestCoin` and of the bandits: a header, then each coin's entries."""

import math
from typing import Any

from coinrace.envs.coins.table import COUNT_SCALE, BiasedCoin, LastTossState, encode_outcome
from coinrace.envs.compiling import kernel
from coinrace.envs.problem import COUNTS, EVIDENCE
from coinrace.envs.records import Array, EpisodeView

HEADER_SIZE = 2

type CoinListEpisode = EpisodeView[Any, LastTossState, BiasedCoin]


@kernel
def write_header(episode: CoinListEpisode, observation: Array) -> None:
    """Write the coin last tossed, as (coin + 1) / coins, and its outcome."""
    observation[0] = (episode.state.slot + 1) / len(episode.items)
    observation[1] = encode_outcome(episode.state)


@kernel
def write_coin_entries(
    episode: CoinListEpisode, coin_index: int, prior_heads: float, prior_tails: float, observation: Array
) -> None:
    """Write one coin's entries. Its evidence is its posterior mean under Beta(`prior_heads`, `prior_tails`)."""
    coin = episode.items[coin_index]
    column = HEADER_SIZE + coin_index
    paired_column = column + len(episode.items)
    toss_count = coin.heads + coin.tails
    if episode.rules.observation_mode == EVIDENCE:
        observation[column] = (prior_heads + coin.heads) / (prior_heads + prior_tails + toss_count)
        observation[paired_column] = 1 / math.sqrt(toss_count + 1)
    elif episode.rules.observation_mode == COUNTS:
        observation[column] = coin.heads / COUNT_SCALE
        observation[paired_column] = coin.tails / COUNT_SCALE
    else:
        observation[column] = coin_index == episode.state.slot
