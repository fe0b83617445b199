"""Grids and `list`."""

import shlex
import shutil
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

from scripts.study import ROOT
from scripts.study.grid import GRIDS, load_grid, shipped_grids

SIZES = {
    "es_c51_paper": 440,
    "exploration": 270,
    "mwg_beta": 150,
    "mwg_components": 132,
    "mwg_paper": 300,
    "mwg_randomness": 120,
    "quick": 12,
    "recipes": 60,
    "recipes_flags": 15,
    "recipes_tuning": 72,
    "results_atari": 5,
    "results_classic": 150,
    "results_cliff": 80,
    "results_controls": 8,
    "results_minatar": 132,
    "results_minatar_random": 5,
    "results_mwg": 210,
    "results_phoenix": 3,
    "sensitivity": 36,
}


@pytest.mark.parametrize("name", shipped_grids())
def test_a_shipped_grid_lists_its_runs(study, name):
    if "minatar" in name and not find_spec("minatar"):
        pytest.skip("needs `pip install minatar`")
    done = study.sweep("list", grid=name)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert len(set(lines)) == SIZES[name]
    assert all(str(study.folder / "runs" / name) in shlex.split(line) for line in lines)


def test_the_es_c51_grid_has_the_published_settings(tmp_path):
    runs = load_grid(GRIDS / "es_c51_paper.toml", tmp_path)
    settings = Counter((run.args.exp_name, run.args.prob_clamp, run.args.tau_fraction, run.args.cuda) for run in runs)
    assert settings == {
        ("es_c51-published", 1e-5, 1, False): 20,
        ("ql_c51-published", 1e-5, 1, False): 20,
        ("es_c51_atari-published", 1e-5, 0.75, True): 200,
        ("ql_c51_atari-published", 1e-5, 0.75, True): 200,
    }


def test_a_command_means_what_was_checked(study):
    flags = "flags = { v-min = -1e-05, save_model = false, wandb_entity = '--seed' }\nvariants.'a_b c' = {}"
    study.grid(flags, scripts=["es_c51.py"], envs=["Acrobot-v1"], seeds=[7])
    [run] = load_grid(Path("grid.toml"), study.runs)
    args = run.script.parse_args(run.job.command[2:])
    assert args == run.args
    assert (args.v_min, args.save_model, args.wandb_entity, args.exp_name) == (-1e-5, False, "--seed", "es_c51-a_b c")


def test_blocks_inherit_and_variants_override(study):
    study.grid(
        """
        flags = { note = "top", total-timesteps = 5 }
        [[block]]
        [[block]]
        seeds = [2]
        flags.note = "block"
        variants = { default = {}, long = { total_timesteps = 9 } }
        """
    )
    runs = load_grid(Path("grid.toml"), study.runs)
    assert [(run.job.name, run.args.note, run.args.total_timesteps) for run in runs] == [
        ("Done__toy__1", "top", 5),
        ("Done__toy__2", "block", 5),
        ("Done__toy-long__2", "block", 9),
    ]


def test_options_narrow_the_grid(study):
    study.grid("variants = { a = {}, b = {} }", envs=["Done", "Die", "Wait"], seeds=[1, 2, 10])
    lines = study.sweep("list", "--env", "D*", "--seed", "1", "--seed", "2", "--variant", "b").stdout.splitlines()
    assert [shlex.split(line)[3:6:2] for line in lines] == [["Done", "1"], ["Done", "2"], ["Die", "1"], ["Die", "2"]]
    assert all("toy-b" in line for line in lines)


def test_listed_commands_keep_text_as_text_in_a_shell(study):
    study.grid("""variants."it's `touch oops`" = { note = '"; touch oops; $HOME' }""")
    subprocess.run(["sh", "-c", study.sweep("list").stdout], check=True)
    [launch] = study.launches()
    assert (launch["exp_name"], launch["note"]) == ("toy-it's `touch oops`", '"; touch oops; $HOME')
    assert not Path("oops").exists()


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("varients = {}", {}, "unknown key 'varients'; did you mean 'variants'?"),
        ("[[block]]\nseed = [1]", {}, "did you mean 'seeds'?"),
        ("[block]", {}, "[[block]]"),
        ("flags.prob_clam = 0.1", {}, "did you mean 'prob_clamp'?"),
        ("flags.gamma = 2", {}, "--gamma"),
        ("flags.gamma = [0.9, 2]", {}, "--gamma"),
        ("flags.gamma = []", {}, "empty list"),
        ("flags.threads = [1, 2]", {}, "must vary what is learnt"),
        ("flags.env_kwargs.slippery = 1", {}, "slippery"),
        (f"flags = {{ gamma = {[0.5] * 99}, v_min = {[0] * 99} }}", {"seeds": list(range(1000))}, "up to 100,000 runs"),
        ("flags.seed = 3", {}, "set by `seeds`"),
        ("flags = '--gamma 0.9'", {}, "must be a table"),
        ("variants.a = 3", {}, "`variants.a` must be a table"),
        ('variants."a\\nb" = {}', {}, "line break"),
        ("flags = {", {}, "grid.toml: "),
        ("", {"envs": ["CartPole-v1", "Acrobat-v1"]}, "`Acrobot`"),
        ("", {"envs": ["PongNoFrameskip-v4"]}, "_atari.py"),
        ("", {"envs": []}, "`envs` must be"),
        ("", {"seeds": 10}, "`seeds` must be"),
        ("", {"seeds": [1, -1]}, "--seed"),
        ("", {"seeds": [1, 1]}, "2 runs are named"),
        ("", {"scripts": ["es_c15"]}, "did you mean 'es_c51'?"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(study, text, keys, message):
    study.grid(text, **{"scripts": ["es_c51"], "envs": ["CartPole-v1"]} | keys)
    assert message in study.refusal("run")
    assert not study.runs.exists()


@pytest.mark.parametrize("flag", ["gamma = true", "exploration = 'adaptiv'", "batch_size = 1.5"])
def test_a_value_that_the_script_cant_read_is_refused_with_its_variant(study, flag):
    study.grid(f"variants.a.{flag}", scripts=["es_c51"], envs=["CartPole-v1"])
    done = study.sweep("run")
    assert done.returncode == 2 and "variant 'a'" in done.stderr and flag[:5] in done.stderr


def test_lists_are_crossed_and_whole_numbers_are_taken_as_written(study):
    flags = "flags = { total_timesteps = 1e6, batch_size = '1,024', gamma = [0.9, 1], env_kwargs.is_slippery = false }"
    study.grid(f"{flags}\nvariants.n = {{ n_step = [1, 3.0] }}", scripts=["mwg"], envs=["FrozenLake-v1"], seeds=[1.0])
    runs = load_grid(Path("grid.toml"), study.runs)
    assert [(run.args.gamma, run.args.n_step) for run in runs] == [(0.9, 1), (0.9, 3), (1, 1), (1, 3)]
    args = runs[1].script.parse_args(runs[1].job.command[2:])
    assert (args.total_timesteps, args.batch_size, args.env_kwargs) == (10**6, 1024, {"is_slippery": False})
    assert runs[1].job.name == "FrozenLake-v1__mwg-n__1@gamma=0.9@n_step=3"


def test_bad_options_and_scripts_are_refused(study):
    study.grid()
    assert "did you mean 'quick'?" in study.refusal("list", grid="quik")
    assert "did you mean 'Done'?" in study.refusal("list", "--env", "Dona")
    assert "choose from 1" in study.refusal("list", "--seed", "2")
    assert "from 1 up" in study.refusal("run", "--jobs", "0")
    assert "Not a directory" in study.refusal("run", "--log-dir", "grid.toml/runs")
    for source, message in ("def (", "SyntaxError"), ("", "lacks FORMAT"):
        Path("fork.py").write_text(source)
        study.grid(scripts=["fork.py"])
        assert message in study.refusal("list")


def test_it_works_in_the_wheels_layout(study):
    for name in "scripts", "analysis":
        shutil.copytree(ROOT / name, f"distrl/{name}")
    shutil.copy("toy.py", "distrl/shipped.py")
    study.grid(scripts=["shipped"])
    entry = "import sys; from distrl.scripts.sweep import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", entry, "run", "grid.toml"], check=True)
    assert [launch["exp_name"] for launch in study.launches()] == ["shipped"]
