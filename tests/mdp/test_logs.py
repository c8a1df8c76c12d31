"""Logs counted into models, against counts made by hand."""

import io
import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from gym_tdmc import TabularEnv, TabularMDP
from gym_tdmc.making import make_env
from gym_tdmc.mdp.logs import DeadEndWarning

LIFT = """\
State,Action,Reward,NextState
lobby,lift,1,roof
lobby,lift,0,roof
lobby,lift,-3,lobby
lobby,stairs,-2,roof
roof,look,5,out
"""
COUNTED = {
    0: {0: [(1 / 3, 0, -3, False), (2 / 3, 1, 0.5, False)], 1: [(1, 1, -2, False)], 2: []},
    1: {0: [], 1: [], 2: [(1, 2, 5, True)]},
    2: {0: [], 1: [], 2: []},
}


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "log.csv").write_text(text, encoding="utf-8")
        return tmp_path / "log.csv"

    return saved


def frame(rows, *more):
    return pd.DataFrame(rows, columns=["state", "action", "reward", "next_state", *more])


@pytest.mark.parametrize(
    "header", ["State,Action,Reward,NextState", "s,a,r,sp", "S,A,R,S'", "obs,actions,rewards,next_obs"]
)
def test_a_file_and_its_frame_are_counted(saved, header):
    text = header + LIFT[LIFT.index("\n") :]
    for mdp in (
        TabularMDP.from_log(saved(text)),
        TabularMDP.from_log(pd.read_csv(io.StringIO(text), dtype="category")),
        make_env(saved(text)).mdp,
    ):
        assert mdp.to_P() == COUNTED
        assert (mdp.state_names, mdp.action_names) == (("lobby", "roof", "out"), ("lift", "stairs", "look"))
        assert mdp.tries.tolist() == [[3, 1, 0], [0, 0, 1], [0, 0, 0]]
        assert mdp.start.tolist() == [1, 0, 0]


def test_the_evidence_stays_with_the_model_until_it_is_edited(saved):
    mdp = TabularMDP.from_log(saved(LIFT))
    assert pickle.loads(pickle.dumps(mdp)).tries.sum() == mdp.with_rewards(-mdp.rewards).tries.sum() == 5
    with pytest.warns(UserWarning, match="number of tries"):
        mdp.to_csv(saved(""))
    env = TabularEnv(mdp)
    env.P[0][0] = [(1.0, 1, 0.0, False)]
    assert env.mdp.tries is None


def test_a_count_stands_for_so_many_rows():
    mdp = TabularMDP.from_log(frame([(0, 0, 1, 1, 3), (0, 0, 5, 1, 1), (0, 0, 0.1, 0, 4)], "count"))
    assert mdp.to_P()[0][0] == [(0.5, 0, 0.1, False), (0.5, 1, 2, True)]
    assert mdp.tries[0, 0] == 8


def test_random_logs_match_a_count_by_pandas():
    rng = np.random.default_rng(0)
    log = frame(np.c_[rng.integers(5, size=(2000, 2)), rng.normal(size=2000), rng.integers(5, size=2000)])
    log["terminated"] = rng.random(2000) < 0.2
    mdp = TabularMDP.from_log(log)
    groups = log.groupby(["state", "action", "next_state", "terminated"]).reward
    shares = groups.size() / groups.size().groupby(["state", "action"]).transform("sum")
    assert np.array_equal(mdp.probabilities, shares)
    assert mdp.rewards == pytest.approx(groups.mean().to_numpy(), abs=1e-12)
    assert mdp.terminated.tolist() == shares.index.get_level_values("terminated").tolist()


STEPS = [("a", 0, 0, "b"), ("b", 0, 0, "a"), ("b", 0, 0, "a"), ("a", 0, 0, "b"), ("b", 0, 1, "c"), ("b", 0, 1, "c")]


@pytest.mark.parametrize(
    "marks",
    [
        {"terminated": [0, 0, 0, 0, 1, 1], "truncated": [0, 1, 0, 0, 0, 0]},
        {"done": [0, 1, 0, 0, 1, 1], "timeout": [0, 1, 0, 0, 0, 0]},
        {"done": [0, 1, 0, 0, 1, 1], "terminated": [0, 0, 0, 0, 1, 1]},
        {"episode": [7, 7, 8, 8, 8, 9]},
    ],
)
def test_a_cut_episode_does_not_end_the_model_and_the_next_row_is_a_start(marks):
    mdp = TabularMDP.from_log(frame(STEPS).assign(**marks))
    assert mdp.to_P()[1][0] == [(0.5, 0, 0, False), (0.5, 2, 1, True)]
    assert mdp.start.tolist() == [1 / 3, 2 / 3, 0]
    assert TabularMDP.from_log(frame(STEPS).assign(**marks), start="a").start.tolist() == [1, 0, 0]


def test_interleaved_episodes_are_gathered():
    log = frame([(0, 0, 0, 1, "x"), (0, 0, 0, 1, "y"), (1, 0, 0, 2, "x"), (1, 0, 0, 2, "y")], "episode")
    assert TabularMDP.from_log(log).start.tolist() == [1, 0, 0]


def test_a_state_where_the_log_was_cut_is_worth_what_the_user_says():
    log = frame([(0, 0, -1, 1, True), (0, 1, -0.5, 2, False)], "terminated")
    with pytest.warns(DeadEndWarning, match="1 of its states, such as 2.*dead_end_reward"):
        assert TabularMDP.from_log(log).rewards.tolist() == [-1, -0.5]
    assert TabularMDP.from_log(log, dead_end_reward=-10).rewards.tolist() == [-1, -10.5]


@pytest.mark.parametrize("nowhere", [-1, None])
@pytest.mark.parametrize("space", [None, gym.spaces.Discrete(2)])
def test_a_terminated_row_needs_no_next_state(nowhere, space):
    mdp = TabularMDP.from_log(frame([(0, 0, 0, 1, 0), (1, 0, 4, nowhere, 1)], "done"), state_space=space)
    assert mdp.to_P() == {0: {0: [(1, 1, 0, False)]}, 1: {0: [(1, 1, 4, True)]}}


SPACES = [
    gym.spaces.Discrete(4, start=-2),
    gym.spaces.MultiDiscrete([3, 12], start=[-1, 0]),
    gym.spaces.MultiDiscrete([[2, 2], [2, 3]]),
    gym.spaces.MultiBinary(3),
    gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.MultiBinary(2)]),
    gym.spaces.Dict([("stock", gym.spaces.MultiDiscrete([2, 3])), ("day", gym.spaces.Discrete(2))]),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_elements_of_a_space_are_read_from_frames_files_and_labels(space, tmp_path):
    space.seed(0)
    seen = [space.sample() for _ in range(30)]
    log = frame([(state, 0, number, state) for number, state in enumerate(seen)])
    mdp = TabularMDP.from_log(log, state_space=space)
    numbers = [mdp.state_indexer.index(state) for state in seen]
    assert mdp.tries[:, 0].tolist() == np.bincount(numbers, minlength=mdp.n_states).tolist()
    assert mdp.state_space == space
    log.to_csv(tmp_path / "log.csv")
    assert TabularMDP.from_log(tmp_path / "log.csv", state_space=space).to_P() == mdp.to_P()
    assert TabularMDP.from_log(log.assign(state=list(map(mdp.state_label, numbers))), mdp).to_P() == mdp.to_P()


def test_an_environment_gives_its_spaces_and_its_names(saved):
    lake = TabularMDP.from_log(frame([(14, 2, 1, 15)]), "FrozenLake-v1")
    assert (lake.n_states, lake.n_actions, lake.to_P()[14][2]) == (16, 4, [(1, 15, 1, True)])
    env = TabularEnv(TabularMDP.from_log(saved(LIFT)))
    for row in ("roof", "look", 1, "out"), (1, 2, 1, 2):
        assert TabularMDP.from_log(frame([row]), env).tries[1].tolist() == [0, 0, 1]


def test_numbers_that_could_be_names_are_not_guessed():
    mdp = TabularMDP.from_log(frame([(1, 0, 0, 2), (2, 0, 0, 3)]))
    assert TabularMDP.from_log(frame([(2, 0, 0, 3)]), mdp).tries.argmax() == 1
    with pytest.raises(ValueError, match="by_name=True or by_name=False"):
        TabularMDP.from_log(frame([(1, 0, 0, 2)]), mdp)
    assert TabularMDP.from_log(frame([(1, 0, 0, 2)]), mdp, by_name=True).tries.argmax() == 0
    assert TabularMDP.from_log(frame([(1, 0, 0, 2)]), mdp, by_name=False).tries.argmax() == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LIFT.replace("-3", "n/a"), "line 4: the reward is 'n/a'"),
        (LIFT.replace("stairs", ""), "line 5: the action is empty"),
        (LIFT.replace("5,out", "5,"), "line 6: the next_state is empty"),
        (LIFT.replace("roof,look", "Roof,look"), "look like one state"),
        (LIFT.replace("Reward", "Pay"), "no column reward"),
        (LIFT.replace("NextState", "NextState,truncted"), "looks like truncated"),
        ("s,a,r,sp,count\n0,0,0,1,0.5\n", "line 2: the count is 0.5"),
        ("s,a,r,sp\n", "no rows"),
    ],
)
def test_an_unclear_log_is_refused_with_the_line(saved, text, message):
    with pytest.raises(ValueError, match=rf"log\.csv.*{message}"):
        TabularMDP.from_log(saved(text))


def test_a_frames_fault_is_named_by_its_label():
    log = frame([(0, 0, 0, 1), (0, 0, np.nan, 16)]).set_axis(["first", "second"])
    with pytest.raises(ValueError, match="row second: the reward"):
        TabularMDP.from_log(log)
    with pytest.raises(ValueError, match=r"row second: the next_state '16' is not in Discrete\(16\)"):
        TabularMDP.from_log(log, "FrozenLake-v1")
    with pytest.raises(TypeError, match="data frame"):
        TabularMDP.from_log([(0, 0, 0, 1)])


@pytest.mark.parametrize("heading", ["p", "probabilty", "chance"])
def test_a_model_with_another_heading_is_not_taken_for_a_log(saved, heading):
    text = f"state,action,next_state,{heading},reward\na,go,a,0.9,0\na,go,b,0.1,1\n"
    with pytest.raises(ValueError, match="For a model, name the columns"):
        make_env(saved(text))
    assert make_env(saved(text.replace(f",{heading},", ",probability,"))).mdp.probabilities.tolist() == [0.9, 0.1]


def test_a_log_with_the_loggers_probabilities_is_told_how_to_say_so(saved):
    text = "state,action,next_state,probability,reward\n" + "a,go,b,0.5,1\n" * 3
    with pytest.raises(ValueError, match="name that column action_probability"):
        make_env(saved(text))
    assert make_env(saved(text.replace("probability", "action_probability"))).mdp.tries.sum() == 3
