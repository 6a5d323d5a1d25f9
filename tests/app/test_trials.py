"""`Search`, `Selection`, `fit_prior` and `coinrace next`."""

import math
import pickle
import re
import runpy

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import coinrace
from coinrace import Search, Selection
from coinrace.agents.coins.centered_mixture import LOG_WEIGHTS, TILTS
from coinrace.ask_tell.fit_prior import _compute_standard_error
from tests.conftest import ROOT

RULE_FACTORIES = {
    "no prior": lambda: Search(0.6, 0.4),
    "prior": lambda: Search(0.8, prior=(2, 2)),
    "list": lambda: Selection(range(4)),
}
parametrize_rules = pytest.mark.parametrize("make_rule", RULE_FACTORIES.values(), ids=RULE_FACTORIES)


@pytest.mark.parametrize(
    ("alpha", "trials", "error"), [(0.5, 81.575441, 0.004925), (0.1, 233.191911, 0.010718)]
)
def test_search_without_prior_has_exact_cost_and_error(alpha, trials, error):
    """Each candidate is a gambler's ruin, from a lead of 0 to -1 or to the lead at which the search is done."""
    reach_probability = 1.0
    cost = 0.0
    error_probability = 0.0
    for number in range(600):
        search = Search(0.6, 0.4)
        threshold_lead = 0
        while not search.done:
            search.tell(number, True)
            threshold_lead += 1
        win_probabilities = [
            (1 - (1 - rate) / rate) / (1 - ((1 - rate) / rate) ** (threshold_lead + 1)) for rate in (0.6, 0.4)
        ]
        lengths = [
            ((threshold_lead + 1) * win - 1) / drift for win, drift in zip(win_probabilities, (0.2, -0.2))
        ]
        cost += reach_probability * np.dot([alpha, 1 - alpha], lengths)
        error_probability += reach_probability * (1 - alpha) * win_probabilities[1]
        reach_probability *= 1 - np.dot([alpha, 1 - alpha], win_probabilities)
    assert (cost, error_probability) == pytest.approx((trials, error), abs=1e-5)
    search = Search(0.6, 0.4)
    search.tell(0, 3, 6)
    assert search.ask() == 0
    search.tell(0, False)
    assert search.ask() == 1


@pytest.mark.parametrize(
    ("params", "prior"),
    [({}, (2, 2)), ({"biases": [0.3, 0.7, 0.85]}, dict.fromkeys([0.3, 0.7, 0.85], 1 / 3))],
)
def test_search_with_prior_matches_optimal_agent(params, prior):
    env = coinrace.GapInfo(gym.make("CoinSearchPrior-v0", observation="raw", slots=1, **params))
    for seed in range(20):
        search = Search(0.8, prior=prior)
        current_candidate = None
        terminated = False
        env.reset(seed=seed)
        while not search.done:
            candidate = search.ask()
            observation, _, terminated, _, info = env.step(int(candidate != current_candidate))
            search.tell(current_candidate := candidate, observation[-1] > 0)
            assert info["gap"] == 0
        assert terminated and search.table()["posterior"].iloc[-1] == pytest.approx(info["posterior"])


@pytest.mark.parametrize("coins", [5, 200])
def test_selection_matches_top_two_agent(coins):
    env = gym.make("BestCoin-v0", coins=coins)
    agent = coinrace.make_agent("top-two", env)
    selection = Selection(range(coins), 0.1)
    observation, _ = env.reset(seed=0)
    while (action := agent.act(observation)) < coins:
        assert not selection.done and selection.ask() == action
        observation, *_ = env.step(action)
        selection.tell(action, observation[1] > 0)
    assert selection.best == action - coins


def test_selection_rules_out_every_rival_among_many_candidates():
    generator = np.random.default_rng(0)
    rates = generator.uniform(0, 0.8, 640)
    selection = Selection(range(640), epsilon=0)
    rates[77] = 0.9
    while not selection.done:
        candidate = selection.ask()
        selection.tell(candidate, generator.random() < rates[candidate])
    table = selection.table()
    heads = table["passes"].to_numpy()
    tails = (table["trials"] - table["passes"]).to_numpy()
    # The evidence against each common pass rate on a grid: [candidate, rate, tilt].
    common_rates = np.linspace(0.002, 0.998, 100)[:, None]
    mixtures = [
        special.logsumexp(
            LOG_WEIGHTS
            + wins[:, None, None] * np.array(TILTS)
            - (heads + tails)[:, None, None] * np.log1p(probabilities * np.expm1(TILTS)),
            axis=2,
        )
        for wins, probabilities in ((heads, common_rates), (tails, 1 - common_rates))
    ]
    assert selection.best == 77
    assert np.delete(mixtures[0][77] + mixtures[1], 77, axis=0).min() >= math.log(639 / 0.05)


def follow_advice(rule, generator):
    return [rule.ask()]


def ask_in_batches(rule, generator):
    return rule.ask(8)


def ignore_advice(rule, generator):
    return generator.integers(4, size=2).tolist()


@pytest.mark.parametrize("strategy", [follow_advice, ask_in_batches, ignore_advice])
@pytest.mark.parametrize("rule_name", RULE_FACTORIES)
def test_error_rate_stays_below_delta_under_any_sampling_strategy(rule_name, strategy):
    """`done` is checked after every outcome, and δ is large so that errors are frequent enough to measure."""
    generator = np.random.default_rng(0)
    run_count = 150
    answer_count = 0
    error_count = 0
    for _ in range(run_count):
        if rule_name == "no prior":
            rule = Search(0.7, 0.4, 0.3)
            rates = np.full(400, 0.4)
            min_correct_rate = 0.41
        elif rule_name == "prior":
            rule = Search(0.6, delta=0.3, prior=(2, 2))
            rates = generator.beta(2, 2, 400)
            min_correct_rate = 0.6
        else:
            rule = Selection(range(4), 0.3, 0.3)
            rates = [0.35, 0.35, 0.35, 0.651]
            min_correct_rate = 0.6
        pending = []
        for random_draw in generator.random(300).tolist():
            pending = pending or strategy(rule, generator)
            candidate = pending.pop()
            rule.tell(candidate, random_draw < rates[candidate])
            if rule.done:
                answer_count += 1
                error_count += rates[rule.best] < min_correct_rate
                break
    assert stats.binomtest(int(error_count), run_count, 0.3, alternative="greater").pvalue > 0.05
    assert answer_count > (0 if rule_name == "no prior" else 100)


@parametrize_rules
@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=80))
def test_state_is_determined_by_counts(make_rule, outcomes):
    rule = make_rule()
    resumed = make_rule()
    batched = make_rule()
    for candidate, passed in outcomes:
        rule.ask()
        rule.ask(3)
        rule.tell(candidate, passed)
    table = rule.table()
    resumed.tell(table["candidate"], table["passes"], table["trials"])
    batched.tell([candidate for candidate, _ in outcomes[::-1]], [passed for _, passed in outcomes[::-1]])
    for equivalent_rule in (resumed, batched, pickle.loads(pickle.dumps(rule))):
        assert (
            equivalent_rule.ask(),
            equivalent_rule.ask(5),
            equivalent_rule.best,
            repr(equivalent_rule),
        ) == (
            rule.ask(),
            rule.ask(5),
            rule.best,
            repr(rule),
        )
    assert rule.ask(5)[0] == rule.ask() and rule.guarantee in repr(rule)


def test_ask_batch_starts_with_trials_needed_whatever_the_outcomes():
    search = Search(0.6, 0.4)
    search.tell([0, 2], [3, 0], 4)
    assert search.ask(3) == [0, 0, 0]
    assert sorted(set(search.ask(100)))[:3] == [0, 1, 3]
    assert Selection(["a", ("b", 1), "c"]).ask(3) == ["a", ("b", 1), "c"]


def test_search_keeps_nearly_certified_candidate_with_large_counts():
    search = Search(0.8, prior=(2, 2))
    heads = np.arange(4000, 5000)
    required_heads = heads[special.betainc(2 + heads, 1002, 0.8) <= 0.05][0]
    search.tell(0, required_heads - 1, required_heads + 999)
    assert (search.ask(), search.done) == (0, False)
    search.tell(0, True)
    assert search.best == 0


@parametrize_rules
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("x", True), "'x'"),
        ((-1, True), "-1"),
        ((0, -1, 3), "passes of candidate 0 .* not -1"),
        ((0, 0.5), "not 0.5"),
        ((0, "yes"), "not 'yes'"),
        ((0, None), "not None"),
        ((0, 1, 2.5), "trials of candidate 0"),
        (([0, 1], [1, 4], 3), r"candidate 1 has more passes \(4\) than trials \(3\)"),
        (([0, 1], [1, float("nan")]), "not nan"),
        (([0, 1], [1]), "2 candidates, 1 passes"),
        (([1, 1], 0, 6 * 10**8), "limit"),
    ],
)
def test_tell_rejects_invalid_outcomes_without_changing_state(make_rule, arguments, message):
    rule = make_rule()
    rule.tell(0, 2, 3)
    pickled_state = pickle.dumps(rule)
    with pytest.raises(coinrace.InputError, match=message):
        rule.tell(*arguments)
    assert pickle.dumps(rule) == pickled_state


@pytest.mark.parametrize(
    ("make_rule", "message"),
    [
        (lambda: Search(0.3), "either bad"),
        (lambda: Search(0.3, 0.2, prior=(1, 1)), "either bad"),
        (lambda: Search(0.3, 0.3), "bad must be"),
        (lambda: Selection("abc"), "list of names"),
        (lambda: Selection(["a", "b", "a"]), "'a' is listed twice"),
        (lambda: Selection(["a", None]), "cannot be a candidate"),
        (lambda: coinrace.fit_prior([1, 2], [3, 3]), "at least 10"),
        (lambda: coinrace.fit_prior([5, 6] * 20, 10), "one pass rate"),
        (lambda: coinrace.fit_prior([0] * 20, 10), "one pass rate"),
        (lambda: coinrace.fit_prior([1, 9, 3, 7, 5] * 2, 10), "too poorly"),
        (lambda: coinrace.fit_prior([11] * 20, 10), "more passes"),
    ],
)
def test_invalid_arguments_are_rejected(make_rule, message):
    with pytest.raises(coinrace.InputError, match=message):
        make_rule()


@pytest.mark.parametrize("beta", [(0.5, 0.5), (2, 5), (1, 200), (40, 10)])
def test_fit_prior_recovers_prior_from_noisy_counts(beta):
    generator = np.random.default_rng(0)
    trials = generator.integers(0, 400, 5000)
    passes = generator.binomial(trials, generator.beta(*beta, 5000))
    assert coinrace.fit_prior(passes, trials) == pytest.approx(beta, rel=0.15)


@pytest.mark.parametrize(
    ("candidate_count", "trial_count"), [(10, 10), (20, 10), (30, 5), (100, 3), (200, 10)]
)
def test_fit_prior_refuses_counts_whose_fits_exceed_delta(candidate_count, trial_count):
    generator = np.random.default_rng(0)
    for _ in range(20):
        passes = generator.binomial(trial_count, generator.beta(4, 12, candidate_count))
        with pytest.raises(coinrace.InputError, match="without a prior"):
            coinrace.fit_prior(passes, trial_count)


@pytest.mark.parametrize("upper_fraction", [0.15, 0.5, 0.8])
@pytest.mark.parametrize(("candidate_count", "trial_count"), [(50, 400), (400, 40)])
def test_fit_prior_refuses_two_clusters_of_rates(upper_fraction, candidate_count, trial_count):
    generator = np.random.default_rng(0)
    rates = generator.choice([0.1, 0.33], candidate_count, p=[1 - upper_fraction, upper_fraction])
    with pytest.raises(coinrace.InputError, match="do not follow a Beta distribution"):
        coinrace.fit_prior(generator.binomial(trial_count, rates), trial_count)


def test_fit_prior_standard_error_matches_spread_of_fits():
    generator = np.random.default_rng(0)
    samples = generator.binomial(40, generator.beta(4, 12, (80, 400)))
    priors = [coinrace.fit_prior(passes, 40) for passes in samples]
    standard_errors = [
        _compute_standard_error(prior, np.column_stack([passes, 40 - passes]))
        for prior, passes in zip(priors, samples)
    ]
    assert np.mean(standard_errors) == pytest.approx(np.log(priors).std(axis=0).max(), rel=0.25)


def test_fit_prior_matches_reference_on_caption_contest(real_file):
    votes = pd.read_csv(real_file("caption_651_summary_KLUCB.csv"))
    prior = coinrace.fit_prior(votes["funny"] + votes["somewhat_funny"], votes["count"])
    assert prior == pytest.approx((11.5727, 39.0410), abs=1e-3)


def test_caption_study_prints_its_tables(tmp_path, capsys):
    generator = np.random.default_rng(0)
    passes = generator.binomial(200, np.append(generator.beta(3, 12, 119), 0.95))
    pd.DataFrame({"funny": passes, "somewhat_funny": 0, "count": 200}).to_csv(tmp_path / "votes.csv")
    runpy.run_path(str(ROOT / "examples" / "caption_study.py"))["main"](tmp_path / "votes.csv", 3)
    output = capsys.readouterr().out
    assert output.count("±") == 6 and "equal allocation" in output


CLEAN_CSV = "candidate,passes,trials\n007,3,10\nb,9,12\nc,0,0\n"


@pytest.mark.parametrize(
    "text",
    [
        "My trials\n\nPrompt;PASSES;Trials\n007;3;10\n\nb ;9;12\nc;;\nTotal;12;22\n",
        "trials\tpasses\tcandidate\n10\t3\t007\n5\t4\tb\n0\t0\tc\n7\t5\tb\n",
    ],
)
def test_next_reads_equivalent_file_layouts(command, tmp_path, text):
    (tmp_path / "clean.csv").write_text(CLEAN_CSV)
    (tmp_path / "saved.csv").write_text(text)
    result = command("next", "saved.csv", "--json").json
    assert result | {"notes": []} == command("next", "clean.csv", "--json").json
    assert result["next"] == [{"candidate": "c", "trials": 1}] and result["table"][0]["candidate"] == "007"
    assert len(list(tmp_path.iterdir())) == 2


def test_next_prints_trials_or_answer(command, tmp_path):
    (tmp_path / "few.csv").write_text(CLEAN_CSV)
    (tmp_path / "many.csv").write_text(
        "name,won,games\n[b]\x1b,11,11\n" + "".join(f"{i},0,1\n" for i in range(30))
    )
    output = command("next", "few.csv", "--good", 0.6, "--bad", 0.4, "--count", 400).out
    assert re.search(r"Try next: b \(\d+ trials\); c \(\d+ trials\); .*new candidate", output)
    search = ["next", "many.csv", "--passes", "won", "--trials", "games", "--good", 0.6]
    assert not command(*search, "--bad", 0.4, "--json").json["done"]  # the file may have been sorted
    for options in (["--bad", 0.4, "--in-order"], ["--prior", 2, 2]):
        output = command(*search, *options).out
        assert "The answer: [b]\\x1b" in output and "independent" in output and "\x1b" not in output


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("d,4,3", [], "row 4, column 'passes' holds '4'"),
        ("d,1,", [], "column 'trials' is empty"),
        ("d,0.5,3", [], "must be an integer"),
        (",1,3", [], "row 4 has no candidate"),
        ("", ["--bad", 0.2], "require --good"),
        ("", ["--good", 0.4, "--bad", 0.2, "--epsilon", 0.1], "only one"),
        ("", ["--passes", "wins"], "unknown column"),
    ],
)
def test_next_reports_invalid_input(command, tmp_path, row, options, message):
    (tmp_path / "trials.csv").write_text(CLEAN_CSV + row)
    result = command("next", "trials.csv", *options)
    assert result.status == 2 and message in result.err
