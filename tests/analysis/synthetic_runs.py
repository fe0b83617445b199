"""Made-up run folders, as docs/runs.md describes them.

`python synthetic_runs.py FOLDER [SEEDS]` writes the ES-C51 paper's study, with 10 seeds unless told.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

TAGS = [
    "losses/loss",
    "losses/q_values",
    "charts/SPS",
    "charts/policy_churn",
    "charts/action_gap",
    "charts/policy_entropy",
]


def write_run(root, name="es_c51", env_id="CartPole-v1", seed=1, returns=range(20), *, steps=None, **overrides):
    """Episodes end every 100 steps unless `steps` says when. Any keyword that isn't listed is a learning setting."""
    given = {"state": "finished", "error": None, "time": 1, "seconds": 60.0, "format": 2, "sha": "a", "notes": []}
    given |= {"metrics": [0.25] * 4, "tags": TAGS, "evaluations": {}, "last": None, "args": {}, "defaults": {}}
    learning = {"gamma": 0.99} | {key: value for key, value in overrides.items() if key not in given}
    given |= overrides
    steps = np.arange(1, len(returns) + 1) * 100 if steps is None else np.array(steps)
    last = given["last"] or int(steps.max(initial=0))
    folder = Path(root) / f"{env_id}__{name}__{seed}__{given['time']}".replace("/", "-")
    folder.mkdir(parents=True)
    config = {
        "format": given["format"],
        "algorithm": {"ql": "QL-C51", "mw": "MWG"}.get(name[:2], "ES-C51"),
        "script_sha256": given["sha"],
        "args": {"env_id": env_id, "exp_name": name, "seed": seed} | given["args"],
        "learning": learning,
    }
    status = {"state": given["state"], "step": last, "seconds": given["seconds"], "error": given["error"]}
    if given["format"] > 1:
        config["defaults"] = given["defaults"]
        status |= {"episodes": len(steps), "notes": given["notes"]}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "status.json").write_text(json.dumps(status))
    episodes = {"step": steps, "return": returns, "length": np.diff(steps, prepend=0)}
    pd.DataFrame(episodes).to_csv(folder / "episodes.csv", index=False)
    metrics = {"step": np.linspace(0, last, len(given["metrics"]) + 1, dtype=int)[1:]}
    pd.DataFrame(metrics | dict.fromkeys(given["tags"], given["metrics"])).to_csv(folder / "metrics.csv", index=False)
    if given["evaluations"]:  # {step: returns}, and a return of 500 was cut off
        rows = [(step, each, 1, int(each == 500)) for step, played in given["evaluations"].items() for each in played]
        pd.DataFrame(rows, columns=["step", "return", "length", "cut_off"]).to_csv(folder / "eval.csv", index=False)
    return folder


def write_seeds(root, name, scores, **overrides):
    """A run for each score, with the seeds 1, 2 and so on."""
    return [write_run(root, name, seed=seed, returns=[each] * 20, **overrides) for seed, each in enumerate(scores, 1)]


def write_study(root, names, env_ids, seeds, episodes):
    rng = np.random.default_rng(0)
    progress = np.linspace(0, 1, episodes)
    for env_id in env_ids:
        scale = 10 ** rng.uniform(1, 4)
        for name in names:
            level, speed = scale * rng.uniform(0.7, 1.3), rng.uniform(2, 8)
            for seed in range(1, seeds + 1):
                returns = level * rng.normal(1, 0.1) * (1 - np.exp(-speed * progress)) * rng.gamma(9, 1 / 9, episodes)
                steps = np.linspace(0, 10_000_000, episodes + 1, dtype=int)[1:]
                metrics = np.exp(-speed * np.linspace(0, 0.3, 1000)) * rng.normal(0.2, 0.02) * rng.gamma(9, 1 / 9, 1000)
                write_run(
                    root,
                    name,
                    env_id,
                    seed,
                    returns.round(),
                    steps=steps,
                    metrics=metrics,
                    seconds=rng.normal(5e4, 3e3),
                )


if __name__ == "__main__":
    paper = pd.read_csv(Path(__file__).parents[2] / "analysis" / "data" / "es_c51_table3.csv")
    seeds = int(sys.argv[2]) if len(sys.argv) > 2 else 10
    write_study(sys.argv[1], ["es_c51", "ql_c51"], paper["env_id"], seeds, episodes=20_000)
