"""Models as CSV files, and names that stay text."""

import csv
import html

import markdown
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from gym_tdmc import TabularEnv, TabularMDP
from gym_tdmc.envs.gridworld import gridworld
from gym_tdmc.envs.random_mdp import random_mdp
from gym_tdmc.text import markdown_text, plot_text

HEADER = "state,action,next_state,probability,reward\n"
CLEAN = """\
state,action,next_state,probability,reward,terminated
café,wait,café,0.75,-1.5,0
café,wait,street,0.25,1250.5,0
street,walk,café,1,2,1
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        path = tmp_path / "problem.csv"
        path.write_bytes(text.encode(encoding))
        return TabularMDP.from_csv(path, **options)

    return read


def contents(mdp):
    return mdp.to_P(), mdp.start.tolist(), mdp.state_names, mdp.action_names, mdp.rewards.tobytes()


SAVED_AS = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "German digit groups": CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
    "English digit groups": CLEAN.replace("1250.5", '"1,250.50"'),
    "tabs": CLEAN.replace(",", "\t"),
    "header case and spaces": CLEAN.replace("state,action,next_state", " State ,ACTION,Next State"),
    "padding": CLEAN.replace(",", " , "),
    "TRUE and FALSE": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n"),
    "done, blank for false": CLEAN.replace("terminated", "Done").replace(",0\n", ",\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "title": "My errands, 2nd draft;;\n\n" + CLEAN,
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "other columns": "note," + CLEAN.replace("\n", "\nx,").removesuffix("x,"),
    "percentages and fractions": CLEAN.replace("0.75", "75 %").replace("0.25", "1/4"),
    "typeset minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "decomposed accent": CLEAN.replace("walk,café", "walk,cafe\N{COMBINING ACUTE ACCENT}"),
    "accounting": CLEAN.replace("-1.5", "(1.50)"),
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_people_save_them_give_the_same_model(read, text):
    mdp = read(text)
    assert mdp.to_P() == {
        0: {0: [(0.75, 0, -1.5, False), (0.25, 1, 1250.5, False)], 1: []},
        1: {0: [], 1: [(1, 0, 2, True)]},
    }
    assert (mdp.state_names, mdp.action_names, mdp.start.tolist()) == (("café", "street"), ("wait", "walk"), [1, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.25", "0.15"), r"lines 2, 3: In state café, action wait .* sum to 0\.9\."),
        ("Title\n\n" + CLEAN.replace("-1.5", "n/a"), "line 4: the reward is 'n/a'"),
        (CLEAN.replace("1250.5", "inf"), "line 3: the reward is 'inf'"),
        (CLEAN.replace("1250.5", ""), "line 3: the reward is ''"),
        (CLEAN.replace("1250.5", "1250,5"), "line 3: the row has 7 cells"),
        (CLEAN.replace("2,1\n", "2,maybe\n"), "line 4: terminated is 'maybe'"),
        (
            CLEAN.replace("wait,street", "wait,Street"),
            r"'street' \(line 4\) and 'Street' \(line 3\) look like one state",
        ),
        (CLEAN.replace("walk,café", "walk,café\N{ZERO WIDTH SPACE}"), "look like one state"),
        (CLEAN.replace("walk", "WAIT"), r"'wait' \(line 2\) and 'WAIT' \(line 4\) look like one action"),
        (CLEAN.replace("reward", "pay"), "line 1: the header has no column reward"),
        (CLEAN.replace("terminated", "reward"), "2 reward columns"),
        (CLEAN.replace("terminated", "termnated"), "looks like terminated"),
        (CLEAN + "Total,,,2,1251,\n", "line 5: the action is empty"),
        (HEADER.replace(",", ";") + "a;go;b;1;1.250\n", r"line 2: '1.250' could mean 1.25 or 1250"),
        (HEADER + 'a,go,b,1,"1,250"\n', r"line 2: '1,250' could mean 1250 or 1.25"),
        (HEADER, "no rows"),
        ("", "no column"),
    ],
)
def test_an_unclear_file_is_refused_with_the_line_and_the_cause(read, text, message):
    with pytest.raises(ValueError, match=rf"problem\.csv.*{message}"):
        read(text)


def test_another_encoding_is_refused_with_the_remedy(read):
    with pytest.raises(ValueError, match="CSV UTF-8"):
        read(CLEAN, encoding="cp1252")


@pytest.mark.parametrize(("half", "reward"), [("0,5", 1250), ("0.5", 1.25)])
def test_later_numbers_settle_an_ambiguous_one(read, half, reward):
    mdp = read(HEADER.replace(",", ";") + f"a;go;b;1;1.250\nb;go;c;1;{half}\n")
    assert mdp.rewards.tolist() == [reward, 0.5]


def test_numbered_states_are_ranked_and_keep_their_labels(read):
    text = HEADER + "20,2,5000000000,1,7\n1,1,20.0,1,0\n"
    mdp = read(text)
    assert (mdp.state_names, mdp.action_names) == (("1", "20", "5000000000"), ("1", "2"))
    assert mdp.to_P() == {0: {0: [(1, 1, 0, False)], 1: []}, 1: {0: [], 1: [(1, 2, 7, True)]}, 2: {0: [], 1: []}}
    assert mdp.start.tolist() == read(text, start=1).start.tolist() == [1, 0, 0]
    assert read(text, start=20).start.tolist() == read(text, start={"20": 1}).start.tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="no state '0'"):
        read(text, start=0)
    assert read(HEADER + "1,go,2,1,0\n2,go,end,1,0\n", start=1).start.tolist() == [1, 0, 0]


def test_a_start_column_sets_the_start_unless_one_is_given(read):
    text = HEADER.replace("\n", ",start\n") + "a,go,b,1,0,\nb,go,c,1,0,TRUE\n"
    assert read(text).start.tolist() == [0, 1, 0]
    assert read(text, start="a").start.tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match=r"line 4: the start is 0\.5, but 1"):
        read(text + "b,stay,b,1,0,0.5\n")


def test_a_plain_model_is_written_as_plain_rows(tmp_path):
    random_mdp().to_csv(path := tmp_path / "model.csv")
    lines = path.read_text().splitlines()
    assert lines[:2] == ["state,action,next_state,probability,reward,terminated", "0,0,0,0.1,0.08304476260673255,0"]
    assert len(lines) == 34
    assert contents(TabularEnv(path).mdp) == contents(random_mdp())


def test_leaving_out_the_map_is_not_silent(tmp_path):
    mdp = gridworld(["S#G", "S.."])
    with pytest.warns(UserWarning, match="no place for a map"):
        mdp.to_csv(tmp_path / "maze.csv")
    assert contents(TabularMDP.from_csv(tmp_path / "maze.csv")) == contents(mdp)


AWKWARD = ["=1+1", "+x", "-1", "@a", "\t=b", "'", "", " ", "a", "A", "a ", "a,b", '"', "x\r\ny", "1", "01", "1.0", "é"]
AWKWARD += ["e\N{COMBINING ACUTE ACCENT}"]


@st.composite
def models(draw):
    n_states, n_actions = draw(st.integers(1, 4)), draw(st.integers(1, 3))
    pairs = draw(st.sets(st.tuples(st.integers(0, n_states - 1), st.integers(0, n_actions - 1)), min_size=1))
    rewards = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([1.234, -12.125])
    rows = [
        (state, action, draw(st.integers(0, n_states - 1)), probability, draw(rewards), draw(st.booleans()))
        for state, action in sorted(pairs)
        for probability in draw(st.sampled_from([[1.0], [1 / 3, 0.0, 2 / 3]]))
    ]
    starts = draw(st.sets(st.sampled_from(sorted({state for state, _ in pairs})), min_size=1))

    def names(count):
        kind = draw(st.sampled_from([st.sampled_from(AWKWARD), st.integers(0, 4).map(str), st.text(max_size=3)]))
        return draw(st.none() | st.lists(kind, min_size=count, max_size=count, unique=True))

    return TabularMDP.from_outcomes(
        *zip(*rows, strict=True),
        n_states=n_states,
        n_actions=n_actions,
        start=dict.fromkeys(starts, 1 / len(starts)),
        state_names=names(n_states),
        action_names=names(n_actions),
    )


@pytest.mark.slow
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(mdp=models())
def test_round_trips_are_exact_and_write_no_formula(tmp_path_factory, mdp):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    mdp.to_csv(path)
    assert contents(TabularMDP.from_csv(path)) == contents(mdp)
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row[:3] if cell.startswith(tuple("=+-@\t\r"))]


@pytest.mark.parametrize("name", ["*a* _b_", "<b>x</b>", "[a](b)", "# 1", "a|b", "`c`", "&amp;", "    code", "1. x"])
def test_names_are_not_markup(name):
    page = markdown.markdown(markdown_text(name), extensions=["tables"])
    assert page.count("<") == 2
    assert html.unescape(page) == f"<p>{name}</p>"


def test_names_are_not_mathematics():
    def drawn(text, **options):
        canvas = FigureCanvasAgg(Figure(figsize=(3, 0.5)))
        canvas.figure.text(0, 0.5, text, **options)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())

    name = r"$5 or \nonsense^$6"
    assert np.array_equal(drawn(plot_text(name)), drawn(name, parse_math=False))
