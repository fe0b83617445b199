"""Edits that people make to a copy of a script. Each does what it says, on the fast path too."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from kit import Crash, assert_same_run, crash, fork, name_of, short, stop_at, train_with, weights
from PIL import Image

import es_c51
import es_c51_atari
from analysis.__main__ import main as analysis
from scripts.study.cli import main as sweep

INIT = "        self.target = copy.deepcopy(self.online)\n"
REPLAY = "    replay = Replay(args, env.obs)\n"
ACT = "            obs = env.obs\n"
STEP = "                optimizer.step()\n"
LOSS = "        return cross_entropy(taken, target, self.args.prob_clamp), logits, next_pmf\n"


def after(anchor, *lines):
    indent = anchor[: len(anchor) - len(anchor.lstrip())]
    return anchor, anchor + "".join(f"{indent}{line}\n" for line in lines)


def before(anchor, *lines):
    return anchor, after(anchor, *lines)[1].removeprefix(anchor) + anchor


def plus(term):
    return LOSS, LOSS.replace("), logits", f") + {term}, logits")


def with_hidden(*lines):
    """Edits the features that the network's head takes, as `x`."""
    call = {es_c51: "self.head(x)", es_c51_atari: "self.head(self.fc(x).relu())"}
    hidden = {es_c51: "x", es_c51_atari: "self.fc(x).relu()"}
    method = "    def hidden(self, x):\n" + "".join(f"        {line}\n" for line in lines)

    def edit(script):
        (line,) = re.findall(rf".*{re.escape(call[script])}.*\n", Path(script.__file__).read_text())
        return line, line.replace(call[script], f"self.head(self.hidden({hidden[script]}))") + "\n" + method

    return edit


def new_layer(script):
    (line,) = re.findall(r".*self.head = .*\n", Path(script.__file__).read_text())
    return after(line, "self.norm = nn.LayerNorm(self.head.in_features)")


PENALTY = "logits.square().mean()"
HEAD = "[*agent.online.modules()][-1]"
# Each edit, and what the run says when it leaves the fast path. None stays on it.
EDITS = {
    "clipping": (None, before(STEP, "nn.utils.clip_grad_norm_(agent.online.parameters(), 0.001)")),
    "adamw": (None, ("torch.optim.Adam(", "partial(torch.optim.AdamW, weight_decay=20)(")),
    "schedule": (
        None,
        after(REPLAY, "schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)"),
        after(STEP, "schedule.step()"),
        ("backward=backward", "backward=backward, schedule=schedule"),
    ),
    "annealed": (
        "`coefficient` has changed|a Python value that it reads has changed",
        after(INIT, "self.coefficient = 0.0"),
        after(ACT, "agent.coefficient = 50.0 * max(step - 0.8 * args.total_timesteps, 0)"),
        plus(f"self.coefficient * {PENALTY}"),
    ),
    "layer": (None, new_layer, with_hidden("return self.norm(x)")),
    "hook": ("has a hook", after(REPLAY, f"{HEAD}.register_forward_hook(lambda layer, x, y: 3 * y)")),
    "dropout": ("draws random numbers", with_hidden("return nn.functional.dropout(x, 0.5)")),
    "second network": (
        None,
        after(INIT, "self.scale = nn.Linear(args.n_atoms, 1)"),
        ("Adam(agent.online.parameters()", "Adam([*agent.online.parameters(), *agent.scale.parameters()]"),
        plus("(self.scale(taken) - 9).square().mean()"),
    ),
    "branch": ("reads a tensor's value", plus(f"(99 * {PENALTY} if level < 0.9 else 0)")),
    "state": (
        None,
        after(INIT, "self.counts = np.ones(env.n_actions)"),
        (
            "            replay.add(obs, action, outcome)\n",
            "            agent.counts[action] += 1\n"
            "            replay.add(obs, action, outcome._replace(reward=50 / agent.counts[action]))\n",
        ),
    ),
}
UNCOMPILED = ("else compile_for_cpu(self.trace)", "else self.trace")
ANNEAL = "50.0 * max(step - 1200, 0)"
# Other ways to hide something from a trace.
SLY_EDITS = {
    "flag": (
        "`threads`|Python value",
        after(ACT, "args.threads = 1 + (step > 1200)"),
        plus(f"self.args.threads * {PENALTY}"),
    ),
    "global": (
        "`BONUS`",
        ("ATARI = False\n", "ATARI = False\nBONUS = 0.0\n"),
        after(ACT, f"globals()['BONUS'] = {ANNEAL}"),
        plus(f"BONUS * {PENALTY}"),
    ),
    "dict": (
        "`bonus`",
        after(INIT, "self.bonus = {'x': 0.0}"),
        after(ACT, f"agent.bonus['x'] = {ANNEAL}"),
        plus(f"self.bonus['x'] * {PENALTY}"),
    ),
    "layer's number": (
        "`gain`",
        after(INIT, "self.online.gain = 1.0"),
        after(ACT, "agent.online.gain = 1.0 + (step > 1200)"),
        with_hidden("return x * getattr(self, 'gain', 1)"),
    ),
    "array": (
        "an array",
        after(INIT, "self.bonus = np.zeros(1)"),
        after(ACT, f"agent.bonus[0] = {ANNEAL}"),
        plus(f"float(self.bonus[0]) * {PENALTY}"),
    ),
    "buffer, read": (
        "reads a tensor",
        after(INIT, "self.bonus = nn.Buffer(torch.zeros(()))"),
        after(ACT, f"agent.bonus.fill_({ANNEAL})"),
        plus(f"float(self.bonus) * {PENALTY}"),
    ),
    "buffer": (
        None,
        after(INIT, "self.bonus = nn.Buffer(torch.zeros(()))"),
        after(ACT, f"agent.bonus.fill_({ANNEAL})"),
        plus(f"self.bonus * {PENALTY}"),
    ),
    "new tensor": (
        "`bonus`",
        after(INIT, "self.bonus = torch.zeros(2)"),
        after(ACT, f"agent.bonus = torch.full([2], {ANNEAL})"),
        plus(f"self.bonus[0] * {PENALTY}"),
    ),
    "counter": (
        "changes state",
        after(INIT, "self.updates = 0"),
        before(LOSS, "self.updates += 1"),
        plus(f"self.updates * {PENALTY}"),
    ),
    "numpy noise": ("draws random numbers", plus(f"np.random.uniform() * {PENALTY}")),
    "eval mode": ("`training`", after(ACT, "agent.train(step < 1200)"), with_hidden("return x * (1 + self.training)")),
    "late hook": (
        "hooks",
        after(
            ACT,
            "if step >= 1200 and not agent.online._forward_hooks:",
            "    agent.online.register_forward_hook(lambda layer, x, y: 3 * y)",
        ),
    ),
    "frozen": ("frozen", after(ACT, "agent.online.fc1.requires_grad_(step < 1200)")),
    "growing batch": ("shape", ("replay.sample(args.batch_size, rng)", "replay.sample(16 if step < 1200 else 1, rng)")),
    "soft target": (
        None,
        after(
            STEP,
            "for old, new in zip(agent.target.parameters(), agent.online.parameters()):",
            "    old.data = 0.5 * old.data + 0.5 * new.data",
        ),
    ),
    "two batches": (None, before(STEP, "backward(replay.sample(args.batch_size, rng), agent.level)")),
    "mask": ("as a mask's", plus("taken[batch.discount > 0].square().mean()")),
}


def distance(one, other):
    one, other = weights(one), weights(other)
    return sum((one[name] - other[name]).square().sum() for name in one.keys() & other.keys()).sqrt()


def check_edit(script, reason, edits, tmp_path, capsys):
    edited = fork(script, tmp_path / "mine.py", *(edit(script) if callable(edit) else edit for edit in edits))
    flags = {"total_timesteps": 100, "learning_starts": 40} if script.ATARI else {}
    args = short(edited, tmp_path / "runs", **flags)
    plain, fast = (edited.train(replace(args, compile=mode)) for mode in ("off", "on"))
    warnings = re.findall(r"warning: (\w+) (.*)", capsys.readouterr().out)
    assert bool(warnings) == bool(reason) and len(dict(warnings)) == len(warnings)
    assert all(re.search(reason, warning) for _, warning in warnings), warnings
    assert distance(fast, plain) < 0.02 * distance(script.train(short(script, tmp_path / "runs", **flags)), plain)

    broken = replace(args, compile="on", resume=True, log_dir=str(tmp_path / "broken"))
    for share in (0.6, 0.8):  # just before the edits that change something begin to
        stop_at(edited, replace(broken), int(share * args.total_timesteps))
    with pytest.raises(Crash):
        train_with(edited, replace(broken), {args.total_timesteps - 5: crash})
    assert_same_run(fast, edited.train(broken))


@pytest.mark.parametrize("name", EDITS)
@pytest.mark.parametrize("script", [es_c51, es_c51_atari], ids=name_of)
def test_an_edit_does_the_same_compiled_and_resumes_exactly(script, name, tmp_path, capsys):
    check_edit(script, EDITS[name][0], EDITS[name][1:], tmp_path, capsys)


@pytest.mark.parametrize("name", SLY_EDITS)
def test_nothing_hides_from_the_trace(name, tmp_path, capsys, monkeypatch):
    """But for a mask, which only the compiler sees, the trace itself stands in for its compiled code."""
    edits = [UNCOMPILED] * (name != "mask")
    check_edit(es_c51, SLY_EDITS[name][0], [*SLY_EDITS[name][1:], *edits], tmp_path, capsys)


def test_a_value_that_isnt_watched_is_caught_by_the_periodic_check(tmp_path, capsys):
    edited = fork(
        es_c51,
        tmp_path / "mine.py",
        after(ACT, "math.bonus = step // 600"),
        plus(f"math.bonus * {PENALTY}"),
        UNCOMPILED,
    )
    edited.train(short(edited, tmp_path, compile="on"))
    del edited.math.bonus
    assert capsys.readouterr().out.count("changed since it was traced") == 1


def test_state_that_cant_be_saved_is_named_and_spares_the_checkpoint(tmp_path, capsys):
    edited = fork(es_c51, tmp_path / "mine.py", after(INIT, "self.odd, self.even = range(3), {1: [np.float32(2)]}"))
    args = short(edited, tmp_path, resume=True)
    assert stop_at(edited, args, 700) == edited.train(args)
    assert re.findall(r"won't restore agent.(\w+)", capsys.readouterr().out) == ["odd"]


def guide_edits(title):
    """The edits in the diffs of one section of the forking guide."""
    guide = (Path(es_c51.__file__).parent / "docs" / "forking.md").read_text()
    section = guide.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    hunks = [hunk for diff in re.findall(r"```diff\n(.*?)```", section, re.DOTALL) for hunk in diff.split("@@\n")]
    assert hunks
    return [
        ["".join(line[1:] or line for line in hunk.splitlines(True) if line[0] != other) for other in "+-"]
        for hunk in hunks
    ]


def test_the_guides_first_edit_stays_fast(tmp_path, capsys):
    check_edit(es_c51, None, guide_edits("An entropy bonus that fades"), tmp_path, capsys)


def test_the_guides_qr_dqn_goes_through_a_grid_the_report_evaluate_and_watch(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fork(es_c51, tmp_path / "qr_dqn.py", *guide_edits("From C51 to QR-DQN"))
    flags = (
        "total_timesteps = 6000, learning_starts = 200, n_atoms = 10, batch_size = 32, learning_rate = 3e-3, gamma = 0"
    )
    Path("grid.toml").write_text(
        f'scripts = ["qr_dqn.py"]\nenvs = ["probes:Coin-v0"]\nseeds = [1]\nflags = {{ {flags} }}'
    )
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    assert sweep(["run", "grid.toml"]) == 0
    (run,) = map(str, tmp_path.glob("runs/grid/*qr_dqn__1__*"))
    network = es_c51.QNetwork(es_c51.Args(n_atoms=10), (2,), 2)
    network.load_state_dict(weights(Path(run)))
    quantiles = network(torch.tensor([[1.0, 0.0]]))[0]  # of -1 with probability 0.3, and else 2
    assert (quantiles[:, 0] < 0).all() and (quantiles[:, 5:] > 1).all()

    Path("grid.toml").write_text(
        'scripts = ["qr_dqn.py", "ql_c51"]\nenvs = ["CartPole-v1"]\nseeds = [1]\nflags.total_timesteps = 500'
    )
    assert sweep(["run", "grid.toml"]) == 0
    (run,) = map(str, tmp_path.glob("runs/grid/CartPole*qr_dqn__1__*"))
    analysis(["report", "runs"])
    assert re.search("qr.dqn", Path("report/comparison.csv").read_text(), re.IGNORECASE)
    analysis(["evaluate", run, "--script", "qr_dqn.py", "--episodes", "2"])
    assert "QR-DQN on CartPole-v1" in capsys.readouterr().out
    analysis(["watch", run, "--script", "qr_dqn.py", "--max-steps", "3"])
    with Image.open(Path(run, "watch.gif")) as film:
        assert film.n_frames == 3 and "action values" not in "".join(capsys.readouterr())
