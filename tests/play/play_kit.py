"""Real runs, a few steps long, and the commands as a user types them."""

from pathlib import Path

import pytest
import torch

from analysis.__main__ import main
from analysis.play.loader import ROOT, load_script
from analysis.play.player import NAMES

RELEASED = Path(__file__).parents[1] / "released"
IMPORTS = ("--imports", "play_probes")

# Edits to a copy of ql_c51.py. The first leaves `distribution` as it was copied.
MEAN_OF_QUANTILES = """
class Agent(Agent):
    def q(self, output):
        return output.mean(2)
"""
QUANTILES = (
    MEAN_OF_QUANTILES
    + """
    def distribution(self, output):
        return output, torch.zeros_like(output), torch.full_like(output, 1 / output.shape[2])
"""
)
DQN = """
class QNetwork(QNetwork):
    def forward(self, obs):
        return super().forward(obs)[..., 0]

class Agent(Agent):
    def q(self, output):
        return output
"""


def fork(path, addition="", source=ROOT / "ql_c51.py"):
    path.write_text(source.read_text().replace('\nif __name__ == "__main__":', f"\n{addition}\nif False:"))
    return path


def train(path, log_dir, **settings):
    script = load_script((ROOT / path).resolve(), NAMES)
    usual = {"total_timesteps": 2, "buffer_size": 100, "cuda": False, "log_dir": str(log_dir)}
    if script.ATARI:
        usual["env_id"] = "BreakoutNoFrameskip-v4"
    return script.train(script.Args(**usual | settings))


def probe_run(path, log_dir, output, task, level=None, **settings):
    """A run on a probe, whose network gives `output`: the same for both actions, or a row for each."""
    run = train(path, log_dir, env_id="play_probes:PlayProbe-v0", env_kwargs=task, **settings)
    model = torch.load(run / "model.pt")
    weights, output = model["model_weights"], torch.as_tensor(output).flatten()
    weights["head.weight"].zero_()
    weights["head.bias"][:] = output.repeat(len(weights["head.bias"]) // len(output))
    torch.save(model | {"level": level or model["level"]}, run / "model.pt")
    return run


def command(capsys, *words):
    capsys.readouterr()
    main([str(word) for word in words])
    return capsys.readouterr()


def refusal(capsys, *words):
    with pytest.raises(SystemExit, match="2"):
        command(capsys, *words)
    line = capsys.readouterr().err.splitlines()[-1]
    assert line.startswith("error: ")
    return line
