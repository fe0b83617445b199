"""The analysis from Python."""

import re
from pathlib import Path

import pandas as pd
import pytest
from synthetic_runs import write_run, write_seeds, write_study

import analysis


def test_the_docs_example_runs(tmp_path, monkeypatch):
    write_study(tmp_path / "runs", ["es_c51", "ql_c51"], ["CartPole-v1", "Acrobot-v1"], seeds=6, episodes=30)
    [code] = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert len(code.strip().splitlines()) <= 10
    assert (len(names["scores"]), len(names["comparison"]), len(names["aggregates"])) == (20, 2, 2)


@pytest.mark.parametrize("options", [{}, {"score": "auc"}, {"score": "eval"}, {"unfinished": True, "last": 0.5}])
def test_it_gives_the_command_s_tables(tmp_path, report, options):
    for time, name in enumerate(["es_c51", "es_c51", "ql_c51"]):
        for seed in range(3):
            played = {1000: [seed, time], 2000: [seed * time, 500]}
            write_run(
                tmp_path,
                name,
                "CartPole-v1",
                seed,
                range(seed, 20 + seed),
                time=time,
                n_step=time % 2 + 1,
                evaluations=played,
            )
    write_run(tmp_path, "ql_c51", seed=9, returns=range(15), state="running")
    write_run(tmp_path, seed=9, state="failed", error="the loss is nan", n_step=2)
    made = report(*(word for key, value in options.items() for word in [f"--{key}", value] if word is not True))
    scores = analysis.score(analysis.load(tmp_path), **options)
    tables = {"scores": scores, "comparison": analysis.compare(scores), "aggregate": analysis.aggregate(scores)}
    for name, table in tables.items():
        table.to_csv(tmp_path / "mine", index=False)
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "mine"), made.table(name), check_dtype=False)


def test_the_tables_hold_the_logs_and_the_settings(tmp_path):
    write_run(tmp_path, returns=[4, 5], tags=["mine"], metrics=[1, 2], evaluations={200: [500]}, learning_rate=1e-3)
    (tmp_path / "rows.csv").write_text("algorithm,env_id,seed,score\na,e,1,7\n")
    (tmp_path / "other.csv").write_text("x\n1\n")
    results = analysis.load([str(tmp_path)])
    [run] = results.runs.query("learning_rate == 1e-3 and state == 'finished'").index
    assert results.episodes.to_numpy().tolist() == [[run, 100, 4, 100], [run, 200, 5, 100]]
    assert results.evaluations.to_numpy().tolist() == [[run, 200, 500, 1, 1]]
    assert results.metrics.to_numpy().tolist() == [[run, "mine", 100, 1], [run, "mine", 200, 2]]
    assert results.left_out["source"].tolist() == [str(tmp_path / "other.csv")]
    assert analysis.score(results)["score"].tolist() == [5, 7]


def test_scoring_follows_edits_to_the_tables(tmp_path):
    write_seeds(tmp_path, "es_c51", [1, 2, 3])
    results = analysis.load(tmp_path)
    results.runs = results.runs.query("seed > 1").assign(algorithm="mine", comment=["a", "b"])
    results.episodes["return"] *= 10
    assert analysis.score(results)[["algorithm", "score"]].to_numpy().tolist() == [["mine", 20], ["mine", 30]]


def test_bad_input_is_a_usage_error(tmp_path):
    with pytest.raises(analysis.UsageError, match="no usable runs"):
        analysis.score(analysis.load(tmp_path))
    with pytest.raises(analysis.UsageError, match="score is one of final, auc"):
        analysis.score(analysis.load(tmp_path), score="best")


def test_a_table_of_one_s_own_can_be_compared():
    scores = pd.DataFrame({"algorithm": list("aabb"), "env_id": "e", "seed": [1, 2, 1, 2], "score": [1, 2, 4, 5]})
    assert analysis.compare(scores, "a")[["winner", "difference"]].to_numpy().tolist() == [["b", 3]]
    with pytest.raises(analysis.UsageError, match="one row for each"):
        analysis.compare(scores.assign(seed=1))
