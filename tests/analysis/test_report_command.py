"""The command as a user types it, and what it writes."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from synthetic_runs import write_run, write_seeds, write_study

from analysis.__main__ import main
from analysis.errors import UsageError
from analysis.read.record import Remarks
from analysis.report.output import MANIFEST, publish
from analysis.report.panels import env_rows
from analysis.scoring.pairs import choose_pairs

FIGURES = ["wins", "improvement", "returns", "profiles", "learning_curves", "churn", "action_gap", "entropy"]


def command(*args):
    main(["report", *map(str, args)])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A report inside its own input folder, made by a fresh process."""
    runs = tmp_path_factory.mktemp("runs")
    write_study(runs, ["es_c51_atari", "ql_c51_atari"], ["Amidar-v0", "ALE/Amidar-v5"], seeds=3, episodes=50)
    write_run(runs, state="stopped")
    words = [sys.executable, "-X", "importtime", "-m", "analysis", "report", runs, "--out", runs / "report"]
    return runs / "report", subprocess.run(
        words, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True
    )


def test_it_prints_the_main_table_and_what_it_left_out(study):
    _, done = study
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["Environment", "Amidar-v0", "ALE/Amidar-v5"]
    assert "CartPole-v1__es_c51__1__1: unfinished" in done.stderr and "too few seeds" in done.stderr
    assert "Warning" not in done.stderr and not re.search(r"\| +torch$", done.stderr, re.MULTILINE)


def test_every_table_and_figure_is_written_and_on_the_page(study):
    out, _ = study
    page = (out / "report.html").read_text()
    for name in [
        "scores",
        "comparison",
        "runtime",
        "aggregate",
        "diagnostics",
        "published_returns",
        "published_dopamine",
    ]:
        rows = len(pd.read_csv(out / f"{name}.csv"))
        assert rows and f'id="{name}"' in page and r"\toprule" in (out / f"{name}.tex").read_text()
        assert name.startswith("published") or (out / f"{name}.md").read_text().count("\n|") == rows + 2
    for name in FIGURES:
        assert (out / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (out / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    assert re.findall(r'(?:src|href)="(?!#)(.{10})', page) == ["data:image"] * len(FIGURES)


def test_scores_read_back_to_the_same_tables(study, tmp_path, monkeypatch):
    monkeypatch.setattr("analysis.report.command.draw_figures", lambda *_: [])  # slow, and tested elsewhere
    out, _ = study
    command(out / "scores.csv", "--out", tmp_path)
    for name in ["comparison", "aggregate", "runtime", "diagnostics", "published_dopamine"]:
        assert (tmp_path / f"{name}.csv").read_text() == (out / f"{name}.csv").read_text()


def test_a_report_under_the_input_is_not_input(study, load):
    found = load(study[0].parent)
    assert (len(found.runs), len(found.left_out)) == (12, 1) and "isn't read as input" in found.notes


def test_one_algorithm_gets_its_scores_and_curves(tmp_path, capsys):
    write_run(tmp_path, metrics=[])
    command(tmp_path, "--out", tmp_path)
    assert "18.50" in capsys.readouterr().out
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == {"returns", "learning_curves"}
    assert pd.read_csv(tmp_path / "comparison.csv").empty


def test_names_stay_text(tmp_path, load):
    name, env_id = r"=A1 <b>x</b> | $\bad{$ 5% a_b", "../[e]"
    pd.DataFrame({"algorithm": [name, "_b"], "env_id": env_id, "seed": 1, "score": [0, 1]}).to_csv(tmp_path / "in.csv")
    out = tmp_path / "out"
    command(tmp_path / "in.csv", "--out", out)
    assert "<b>" not in (out / "report.html").read_text()
    assert r"=A1 \<b\>x\</b\> \| \$\\bad{\$ 5% a\_b" in (out / "comparison.md").read_text()
    assert r"\textbar{} \$\textbackslash{}bad\{\$ 5\% a\_b" in (out / "comparison.tex").read_text()
    assert "'" + name in pd.read_csv(out / "scores.csv")["algorithm"].tolist()
    assert set(load(out / "scores.csv").algorithms) == {name, "_b"}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "name at least one"),
        (["nowhere"], "nowhere doesn't exist"),
        (["empty"], "no usable runs"),
        (["scores.csv", "--last", "10"], "--last is a share"),
        (["scores.csv", "--layout", "{sed}"], "use {algorithm}, {env_id} or {seed}"),
        (["scores.csv", "--reference", "scores.csv"], "no row names the columns env_id, low and high"),
        (["scores.csv", "--baseline", "c"], "choose from: a"),
        (["scores.csv", "--out", "."], "would be replaced"),
        (["scores.csv", "--out", "scores.csv/x"], "is a file"),
        (["old/scores.csv", "--out", "old"], "the input old/scores.csv would be replaced"),
    ],
)
def test_a_user_error_is_one_line_and_writes_nothing(tmp_path, monkeypatch, capsys, args, message):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    Path("scores.csv").write_text("algorithm,env_id,seed,score\na,e,1,2\n")
    publish(Path("old"), {"scores.csv": Path("scores.csv").read_bytes()})
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    with pytest.raises(SystemExit, match="2"):
        command(*args)
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_new_report_removes_the_old_one_s_files_and_no_others(tmp_path):
    out = tmp_path / "out"
    publish(out, {"figures/stale.png": b"old", "scores.csv": b"old"})
    for path in (out / "figures" / "mine.png", tmp_path / "outside"):
        path.write_bytes(b"mine")
    (out / MANIFEST).write_text((out / MANIFEST).read_text() + "\n../outside")
    with pytest.raises(UsageError, match="isn't from an earlier report"):
        publish(out, {"figures/mine.png": b"new"})
    publish(out, {"scores.csv": b"new"})
    left = {path.name: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.name != MANIFEST}
    assert left == {"scores.csv": b"new", "mine.png": b"mine", "outside": b"mine"}


def test_a_game_s_variants_share_a_row():
    rows = env_rows(["PongNoFrameskip-v4", "Amidar-v0", "CartPole-v1", "Pong-v0", "AmidarNoFrameskip-v4"])
    assert rows == [["CartPole-v1", "Amidar-v0", "AmidarNoFrameskip-v4"], ["Pong-v0", "PongNoFrameskip-v4"]]


def figures(out):
    return {path.stem for path in (out / "figures").iterdir()}


def test_a_study_of_a_setting_gets_its_figure_and_a_fork_its_metrics(tmp_path, capsys):
    tags = ["charts/SPS", "mine/Spread $", "mine/spread"]
    for time, rate in enumerate([1e-4, 1e-3]):
        write_seeds(tmp_path, "实验", [1, 2], time=time, learning_rate=rate, tags=tags, evaluations={2000: [3, 500]})
    command(tmp_path, "--out", tmp_path / "out", "--score", "eval")
    drawn = figures(tmp_path / "out")
    assert {"sensitivity_learning_rate", "evaluation_curves"} <= drawn
    assert [name.startswith("metric_mine_spread") for name in drawn if name.startswith("metric")] == [True, True]
    said = capsys.readouterr().err
    assert "cut off at --eval-max-steps: 50% for" in said and said.count("font") == 2 and "Glyph" not in said


def test_many_pairs_share_one_figure(tmp_path):
    rows = [(f"a{name}", "e", seed, name * seed) for name in range(8) for seed in (1, 2)]
    pd.DataFrame(rows, columns=["algorithm", "env_id", "seed", "score"]).to_csv(tmp_path / "in.csv")
    command(tmp_path / "in.csv", "--out", tmp_path / "out")
    assert figures(tmp_path / "out") == {"wins", "improvement", "returns", "profiles"}
    assert len(pd.read_csv(tmp_path / "out" / "comparison.csv")) == 28


def test_too_many_pairs_are_refused_at_once():
    with pytest.raises(UsageError, match="over 5,000 pairs"):
        choose_pairs(pd.DataFrame({"algorithm": list(map(str, range(2000))), "stray": False}), [], "all", Remarks())


def test_long_work_shows_its_progress(tmp_path, monkeypatch, report):
    write_run(tmp_path)
    assert "Reading" not in report().said
    monkeypatch.setattr("analysis.read.discover.PATIENCE", 0)
    assert "Reading" in report().said


def test_a_measured_run_no_longer_holds_its_episodes(tmp_path, load):
    write_run(tmp_path, returns=range(50_000))
    assert len(pickle.dumps(load().runs)) < 20_000
