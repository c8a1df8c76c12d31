"""An agent on a `TabularEnv` of any size takes its model with it."""

import copy
import io
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from comparing import assert_same_agents
from gymnasium import spaces
from shaped_models import SPACES, shaped_model

from gym_tdmc import RewardDevaluation, StartIn, TabularEnv
from gym_tdmc.any_env.attributes import acting_layers, alike
from gym_tdmc.recipes import from_recipe
from gym_tdmc.spaces import Indexer
from tdmc_agents import Agent, QLearning, algorithm, evaluate, train_many
from tdmc_agents.callbacks import Checkpoints
from tdmc_scripts.evaluate import main as evaluate_command

pytestmark = pytest.mark.usefixtures("folder")
ACTIONS = spaces.Discrete(6, start=-2)


def task(states, width=3):
    mdp, _ = shaped_model(states, ACTIONS, width=width, lost_probability=1e-13)
    element = Indexer(states).element
    return gym.wrappers.TimeLimit(StartIn(RewardDevaluation(TabularEnv(mdp), [element(1)]), [element(2)]), 9)


@pytest.mark.parametrize(("states", "width"), [*((each, 3) for each in SPACES), (spaces.Discrete(500), 20)], ids=str)
def test_a_checkpoint_resumes_exactly_in_the_environment_that_it_holds(states, width):
    whole = QLearning(task(states, width), seed=0, mask_actions=False).learn(300, Checkpoints("saved", every=50))
    loaded = (Agent.load(f"saved/agent_{steps}_steps.zip") for steps in range(50, 300, 50))
    next(agent for agent in loaded if agent.episode.length > 0).save("again")
    agent = Agent.load("again")
    assert (agent.observation_space, agent.action_space) == (states, ACTIONS)
    assert copy.deepcopy(agent).env_recipe["model"] is agent.env_recipe["model"]
    agent.set_env(from_recipe(agent.env_recipe))
    assert alike(acting_layers(agent.env), acting_layers(whole.env))
    assert_same_agents(agent.resume(), whole)
    with zipfile.ZipFile("again.zip") as archive:
        assert archive.getinfo("header.json").file_size < 5000


@pytest.mark.parametrize(
    ("member", "array", "message"),
    [
        ("next_states", lambda old: old + 6, "States are whole numbers from 0 to 5"),
        ("masked.probabilities", lambda old: old / 2, "Make them sum to 1"),
        ("masked.offsets", lambda old: old[:-1], "offsets has shape"),
        ("rewards", lambda old: old.astype(object), "allow_pickle"),
        ("masked.rewards", None, "masked.rewards"),
    ],
)
def test_an_edited_model_is_refused(member, array, message):
    QLearning(task(SPACES[0])).save("agent")
    with zipfile.ZipFile("agent.zip") as old, zipfile.ZipFile("edited.zip", "w") as new:
        for name in old.namelist():
            if name != f"env/{member}.npy":
                new.writestr(name, old.read(name))
            elif array:
                np.save(data := io.BytesIO(), array(np.load(old.open(name))))
                new.writestr(name, data.getvalue())
    with pytest.raises(ValueError, match=message):
        Agent.load("edited.zip")


@pytest.mark.slow
def test_workers_train_on_the_same_model():
    env = task(SPACES[-1])
    runs = train_many(QLearning, env, seeds=2, total_timesteps=200, mask_actions=False, backend="stepped", n_jobs=2)
    assert_same_agents(runs[1], QLearning(env, seed=1, mask_actions=False).learn(200))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["q-learning", "dqn"])
@pytest.mark.parametrize("states", [SPACES[1], SPACES[2], SPACES[5]], ids=str)
def test_the_command_evaluates_in_the_saved_model(name, states, capsys):
    agent = algorithm(name)(task(states), seed=0).learn(120)
    agent.save("agent")
    loaded = algorithm(name).load("agent")
    assert alike(acting_layers(from_recipe(loaded.env_recipe)), acting_layers(task(states)))
    observation = Indexer(states).element(2)
    assert loaded.predict(observation, deterministic=True)[0] == agent.greedy_policy[2] - 2
    evaluate_command(["agent.zip", "--trust", "--episodes", "5"], standalone_mode=False)
    output = capsys.readouterr().out
    assert "saved with the agent" in output
    assert f"mean return {evaluate(agent, task(states), 5).mean:.5g}" in output
    assert algorithm(name).load("agent", task(states)).learn(20).num_timesteps == 20
