"""Made-up run folders, as docs/runs.md describes them. As a script, writes a study of the ES-C51 paper's size."""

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
    """Episodes end every 100 steps unless `steps` says when."""
    given = {
        "state": "finished",
        "time": 1,
        "seconds": 60.0,
        "format": 1,
        "metrics": [0.25] * 4,
        "sha": "a",
        "gamma": 0.99,
    }
    given |= overrides
    steps = np.arange(1, len(returns) + 1) * 100 if steps is None else np.array(steps)
    last = int(steps.max(initial=0))
    folder = Path(root) / f"{env_id}__{name}__{seed}__{given['time']}".replace("/", "-")
    folder.mkdir(parents=True)
    config = {
        "format": given["format"],
        "algorithm": "QL-C51" if name.startswith("ql") else "ES-C51",
        "script_sha256": given["sha"],
        "args": {"env_id": env_id, "exp_name": name, "seed": seed},
        "learning": {"gamma": given["gamma"]},
    }
    status = {"state": given["state"], "step": last, "seconds": given["seconds"], "error": given.get("error")}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "status.json").write_text(json.dumps(status))
    episodes = {"step": steps, "return": returns, "length": np.diff(steps, prepend=0)}
    pd.DataFrame(episodes).to_csv(folder / "episodes.csv", index=False)
    metrics = {"step": np.linspace(0, last, len(given["metrics"]) + 1, dtype=int)[1:]} | dict.fromkeys(
        TAGS, given["metrics"]
    )
    pd.DataFrame(metrics).to_csv(folder / "metrics.csv", index=False)
    return folder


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
    write_study(sys.argv[1], ["es_c51", "ql_c51"], paper["env_id"], seeds=10, episodes=20_000)
