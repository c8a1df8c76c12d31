"""Frames and TensorBoard runs hold each value under its own labels, seed and point."""

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tdmc_agents import compare, sweep
from tdmc_agents.lab import Results
from tdmc_agents.results.table import Curves, ResultsTable, Sample

pytestmark = pytest.mark.usefixtures("folder")


def scalars(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


@pytest.mark.parametrize("seed", range(5))
def test_no_value_leaves_its_labels(seed):
    rng, samples, finals, curves = np.random.default_rng(seed), [], {}, {}
    for label in "abcd":
        seeds = rng.permutation(9)[: rng.integers(1, 5)].tolist()
        for name in rng.permutation(["u", "v", "w"])[: rng.integers(1, 4)].tolist():
            x = np.arange(rng.integers(1, 4)) * 10
            whose, values = {"labels": {"who": label}, "seeds": seeds}, rng.random((len(seeds), len(x)))
            samples += [
                Sample(**whose, name=name, values=values[:, -1]),
                Curves(**whose, name=name, values=values, unit="steps", x=x),
                Curves(**whose, name="tables", values=values[..., None], unit="steps", x=x),
            ]
            finals |= {(label, each, name): row[-1] for each, row in zip(seeds, values, strict=True)}
            curves |= {(label, seeds[i], x[k], name): value for (i, k), value in np.ndenumerate(values)}
    table = ResultsTable(samples)
    assert table.seeds_frame().set_index(["who", "seed"]).stack().dropna().to_dict() == finals
    assert table.curves_frame().set_index(["who", "seed", "steps", "measure"]).value.to_dict() == curves


def test_the_laboratory_writes_a_run_for_each_agent():
    results = Results({"dyna-q, told so": range(3)}, points={"test": np.array([0, 5])}, medians={"wait"})
    taken = {"wait": [1, np.inf, np.inf], "pass": [True, False, True], "gain curve": [[0, 1], [0, 2], [3, 6]]}
    results.measures = {("dyna-q, told so", "all", "test", name): np.array(each) for name, each in taken.items()}
    results.write_tensorboard("logs")
    assert scalars("logs/dyna-q-told-so") == {
        "test/all wait": [(0, np.inf)],
        "test/all pass": [(0, pytest.approx(2 / 3))],
        "eval/gain": [(0, 1), (5, 3)],
    }


def test_a_comparison_writes_a_new_run_for_each_agent():
    result = compare(["q-learning"], "FrozenLake-v1", 6, 1000, presets=False, score_episodes=1, n_jobs=1)
    regrets = result.runs["q-learning"].final("regret")
    for number in (1, 2):
        result.write_tensorboard("logs")
        found = scalars(f"logs/q-learning_{number}")
        # Six seeds are the fewest that bound a median, and they do so by their least and their most.
        for suffix, expected in {"": np.median(regrets), "_low": regrets.min(), "_high": regrets.max()}.items():
            assert found[f"eval/regret{suffix}"][-1] == (1000, pytest.approx(expected))
    assert result.as_table().seeds_frame().regret.tolist() == regrets.tolist()


def test_a_sweep_writes_a_run_for_each_point_and_no_withheld_interval():
    result = sweep("q-learning", "FrozenLake-v1", {"initial_q": [0, 1]}, 2, 1000, measure="value", n_jobs=1)
    root = result.write_tensorboard("logs")
    for index, values in enumerate(result.values.T):
        assert scalars(root / f"point_{index}") == {"sweep/value_mean": [(0, pytest.approx(values.mean()))]}
