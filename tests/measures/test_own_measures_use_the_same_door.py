"""A user's measure goes wherever ours do, by its name or as a function, with what its author has said about it."""

import numpy as np
import pytest

from tdmc_agents import Measure, Scale, Score, compare, register_measure, sweep, train_many
from tdmc_agents.lab import Phase, run_protocol
from tdmc_agents.measures import Regret, named_measures, one_measure, registry
from tdmc_agents.plots import plot_comparison, plot_sensitivity

pytestmark = pytest.mark.usefixtures("folder")
LAKE = "FrozenLake-v1"
STARTS = {"algo": "q-learning", "env": LAKE, "grid": {"initial_q": [0.25, 0.75]}, "seeds": 2, "total_timesteps": 50}


def in_a_hole(cohort):
    """Nobody acts in a hole, so this is the initial value for ever."""
    return cohort.table("q_table")[:, 5, 0]


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    register_measure("hole", in_a_hole, lower_is_better=True, scale=Scale((0, 1)))


@pytest.mark.parametrize("given", ["hole", in_a_hole])
def test_many_seeds_know_its_bounds(given):
    runs = train_many("q-learning", LAKE, 20, 50, track=given, points=2, initial_q=0.5, n_jobs=1)
    assert runs.curves("hole").values.tolist() == [[0.5] * 3] * 20
    # Every seed is at a half, and a share of them all could still be at either end.
    unseen = 1 - 0.025 ** (1 / 20)
    assert runs.estimates("hole")["mean"] == pytest.approx((0.5, 0.5 - unseen / 2, 0.5 + unseen / 2), abs=0.01)


def test_it_can_be_taken_after_training():
    runs = train_many("q-learning", LAKE, 2, 50, initial_q=0.5, n_jobs=1)
    assert (runs.final("hole").tolist(), runs.scale("hole").bounds) == ([0.5, 0.5], (0, 1))


@pytest.mark.parametrize("given", ["hole", in_a_hole])
def test_a_sweep_looks_for_its_least(given):
    result = sweep(**STARTS, measure=given, n_jobs=1)
    assert (str(result.criterion), result.winner, result.fresh.value) == ("mean hole", "initial_q=0.25", 0.25)
    assert plot_sensitivity(result).axes[0].get_ylabel() == "Mean hole"
    assert sweep(**STARTS, measure=given, threshold=0.5, n_jobs=1).estimates.value.tolist() == [1, 0]


def test_a_plain_function_has_its_own_name_and_is_better_high():
    def doubled(cohort):
        return 2 * in_a_hole(cohort)

    result = sweep(**STARTS, measure=doubled, n_jobs=1)
    assert (str(result.criterion), result.winner) == ("mean doubled", "initial_q=0.75")


def test_a_store_tells_two_measures_of_one_name_apart():
    arguments = STARTS | {"measure": "hole", "store": "store", "fresh_seeds": 0, "n_jobs": 1}
    sweep(**arguments)
    register_measure("unrelated", lambda cohort: cohort.values[:, 0])
    assert sweep(**arguments).n_trained == 0
    register_measure("hole", lambda cohort: -in_a_hole(cohort))
    assert sweep(**arguments).values[0].tolist() == [-0.25, -0.75]


@pytest.mark.slow
def test_workers_need_not_know_its_name():
    register_measure("twice", lambda cohort: 2 * cohort.table("q_table")[:, 5, 0])
    result = sweep(**STARTS, settings={"backend": "python"}, measure="twice", fresh_seeds=0, n_jobs=2)
    assert result.values[0].tolist() == [0.5, 1.5]


@pytest.mark.parametrize("given", ["hole", in_a_hole])
def test_a_comparison_follows_it(given):
    settings = {"presets": False, "settings": {"initial_q": 0.5}, "score_episodes": 1, "n_jobs": 1}
    ax = plot_comparison(compare(["q-learning"], LAKE, 2, 50, curve=given, **settings)).axes[0]
    assert (ax.get_ylabel(), set(ax.lines[0].get_ydata())) == ("hole", {0.5})


def test_the_laboratory_takes_it():
    phases = [Phase("learn", LAKE, steps=50, track={"followed": "hole"})]
    results = run_protocol(phases, ["q-learning"], 2, {"taken": in_a_hole}, n_jobs=1)
    for name in ("taken", "followed curve"):
        assert results.scale("q-learning", "learn", name).bounds == (0, 1)
        assert not results.get("q-learning", "learn", name).any()


def test_a_subclass_can_refuse_a_task_before_training():
    class Fussy(Measure):
        def scale_in(self, env, gamma):
            raise ValueError(f"not at {gamma}")

    register_measure("fussy", Fussy())
    with pytest.raises(ValueError, match=r"not at 0\.5"):
        train_many("q-learning", LAKE, 2, 10**14, final="fussy", gamma=0.5, n_jobs=1)


def test_common_terms_fill_in_only_what_was_left_open():
    given = [Score(), Score(3), Regret(), Regret(0.5), Regret(episode=True)]
    expected = [Score(7), Score(3), Regret(0.9), Regret(0.5), Regret(1.0, episode=True)]
    assert [each.on_terms(0.9, 7) for each in given] == expected


def _named(name):
    def function(cohort):
        return np.zeros(len(cohort.seeds))

    function.__name__ = name
    return function


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: register_measure("regret", in_a_hole), "another name"),
        (lambda: register_measure("episodes", in_a_hole), "another name"),
        (lambda: register_measure(in_a_hole, "hole"), "Give a name"),
        (lambda: register_measure("hole", in_a_hole, scale=(0, 1)), "a Scale"),
        (lambda: register_measure("quick", Score(1), lower_is_better=True), "Leave those out"),
        (lambda: register_measure("quick", Score), "an instance"),
        (lambda: Scale((0, None)), "math.inf"),
        (lambda: Scale((1, 0)), "a low and a higher"),
        (lambda: named_measures("hol"), "hole"),
        (lambda: named_measures("return"), "always kept"),
        (lambda: named_measures(lambda cohort: 0), "needs a name"),
        (lambda: named_measures(_named("score")), "needs a name"),
        (lambda: named_measures([_named("same"), _named("same")]), "Two measures"),
        (lambda: one_measure(["score", "regret"]), "Give one measure"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("backend", ["compiled", "stepped"])
def test_one_that_works_in_place_leaves_learning_alone(backend):
    def careless(cohort):
        table = cohort.table("q_table")
        table -= 1
        return table.min(axis=(1, 2))

    plain, tracked = (
        train_many("q-learning", LAKE, 2, 200, n_jobs=1, backend=backend, track=track)
        for track in ({}, {"m": careless})
    )
    assert np.array_equal(plain[0].q_table, tracked[0].q_table)


@pytest.mark.parametrize("backend", ["auto", "python"])
def test_a_misspelt_table_is_named_with_the_right_one(backend):
    small = {"n_jobs": 1, "backend": backend}
    with pytest.raises(ValueError, match=r"no table 'qtable'.*q_table"):
        train_many("q-learning", "FrozenLake-v1", 2, 5, final={"q": lambda cohort: cohort.table("qtable")}, **small)
    with pytest.raises(ValueError, match=r"no table 'qtable'.*q_table"):
        train_many("q-learning", "FrozenLake-v1", 2, 5, **small).table("qtable")


def test_a_value_beyond_its_bounds_is_named():
    def summary(bounds):
        register_measure("effort", lambda cohort: cohort.table("num_timesteps"), scale=Scale(bounds=bounds))
        return train_many("q-learning", "FrozenLake-v1", 2, 5, final=["effort"], n_jobs=1).summary("effort")

    with pytest.raises(ValueError, match=r"effort has the value 5, outside the bounds \(0, 1\)"):
        summary((0, 1))
    assert len(summary((0, 5)))
