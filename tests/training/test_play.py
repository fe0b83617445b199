"""`analysis evaluate` and `analysis watch`, on real runs."""

import json
import re
import shutil

import imageio
import numpy as np
import pytest
import torch
from kit import SCRIPTS, name_of, short
from PIL import Image

import es_c51
from analysis.__main__ import main
from analysis.play.film import distributions
from analysis.play.options import PlayOptions
from analysis.play.player import Player


@pytest.fixture(scope="module", params=SCRIPTS, ids=name_of)
def run(request, tmp_path_factory):
    return request.param.train(short(request.param, tmp_path_factory.mktemp("runs"), total_timesteps=210))


def test_evaluate_is_seeded(run, capsys):
    outputs = []
    for seed in (1, 1, 2):
        main(["evaluate", str(run), "--episodes", "2", "--seed", str(seed), "--max-steps", "250"])
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] != outputs[2]
    returns = [float(score) for score in re.findall(r"return (\S+) in", outputs[0])]
    assert len(returns) == 2 and f"mean {np.mean(returns):.2f}" in outputs[0]


def test_watch_writes_a_film_and_a_still(run, tmp_path):
    main(["watch", str(run), "--max-steps", "6"])
    with Image.open(run / "watch.gif") as film, Image.open(run / "watch.png") as still:
        assert (film.n_frames, film.size, still.size) == (6, (800, 400), (800, 400))
    main(["watch", str(run), "--max-steps", "4", "--out", str(tmp_path / "a b.mp4")])
    with imageio.get_reader(tmp_path / "a b.mp4") as video:
        assert video.count_frames() == 4


def test_the_drawn_distributions_are_those_that_greedy_play_acts_on(run):
    player = Player(PlayOptions(run, greedy=True))
    action = next(player.play(1))
    with torch.no_grad():
        edges, masses, means = distributions(player, player.agent.online(torch.tensor(player.env.obs[None])))
    assert action == means[0].argmax()
    np.testing.assert_allclose(masses.sum(2), 1, atol=0.01)
    np.testing.assert_allclose(masses @ (edges[1:] + edges[:-1]) / 2, means, atol=0.02)


def test_a_run_folder_never_chooses_the_code_to_run(tmp_path, capsys):
    def refusal(*words):
        with pytest.raises(SystemExit, match="2"):
            main(["evaluate", str(run), *words])
        return capsys.readouterr().err

    run = es_c51.train(short(es_c51, tmp_path, env_id="probes:Coin-v0", total_timesteps=10))
    assert "--imports probes" in refusal()
    (run / "config.json").write_text(json.dumps({"script": "fork.py"}))
    assert "--script" in refusal()
    main(
        [
            "evaluate",
            str(run),
            "--script",
            shutil.copy(es_c51.__file__, str(tmp_path / "fork.py")),
            "--imports",
            "probes",
        ]
    )
    assert "ES-C51 on probes:Coin-v0" in capsys.readouterr().out
    assert "--episodes must be 1 or more" in refusal("--episodes", "0")
    (run / "model.pt").write_text("cut short")
    assert "damaged" in refusal()
    (run / "model.pt").unlink()
    assert "no model.pt" in refusal()
