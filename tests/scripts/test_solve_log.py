"""`tdmc solve` on a log of steps."""

import pandas as pd
import pytest
from click.testing import CliRunner

from tdmc_scripts.solve import main


def test_each_choice_comes_with_its_evidence(tmp_path):
    log, answer = tmp_path / "log.csv", tmp_path / "answer.csv"
    log.write_text("s,a,r,sp\n" + "gate,walk,-2,hall\n" * 12 + "gate,run,-5,hall\nhall,sit,-1,home\n")
    result = CliRunner().invoke(main, [str(log), "--gamma", "1", "--csv", str(answer)])
    assert result.exit_code == 0, result.output
    lines = [line.split() for line in result.output.splitlines()]
    assert ["gate", "-3", "walk", "12", "run:", "1"] in lines
    assert "fewer than 10 tries: 1 of 2" in result.output
    assert "not offered: 3 of 6" in result.output
    table = pd.read_csv(answer).dropna()
    assert table.tries.tolist() == [12, 1, 1]
    assert table.q_value.tolist() == pytest.approx([-3, -6, -1])
