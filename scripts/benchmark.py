"""Time the training scripts as whole commands, in alternation with CleanRL-style peers.

    python scripts/benchmark.py cartpole phoenix --classic-peer "python c51.py" --atari-peer "python c51_atari.py"

A rate is agent steps a second while learning, from the wall times of the `losses/loss` events.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Annotated, NamedTuple

import tyro
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ROOT = Path(__file__).parents[1]


class Case(NamedTuple):
    env_id: str
    variants: tuple[str, ...]  # our script and its own flags; the first is compared with the peers
    warm_up: int = 500  # steps before learning, which fill the replay


ES, ES_ATARI = "es_c51.py --compile on", "es_c51_atari.py --compile on"
MWG, MWG_ATARI = "mwg.py --compile on", "mwg_atari.py --compile on --mid-e 0.01 --end-e 0.01"
MINATAR = "--batch-size 32 --train-frequency 4"
EXPLORATIONS = ("--exploration epsilon", "--exploration adaptive")
CASES = {
    "cartpole": Case("CartPole-v1", (ES, ES.replace("es_", "ql_"), MWG), 2000),
    "acrobot": Case("Acrobot-v1", (ES,), 2000),
    "cartpole-exploration": Case("CartPole-v1", (ES, *(f"{ES} {flag}" for flag in EXPLORATIONS)), 2000),
    "cartpole-plain": Case("CartPole-v1", (ES, "es_c51.py --compile off"), 2000),
    "minatar": Case("MinAtar/Breakout-v1", (f"{ES} {MINATAR} --n-atoms 51", f"{MWG} {MINATAR}"), 2000),
    "phoenix": Case("PhoenixNoFrameskip-v4", (ES_ATARI, ES_ATARI.replace("es_", "ql_"), MWG_ATARI)),  # 8 actions
    "breakout": Case("BreakoutNoFrameskip-v4", (ES_ATARI,)),  # 4 actions
    "riverraid": Case("RiverraidNoFrameskip-v4", (ES_ATARI,)),  # 18 actions
    "phoenix-v0": Case("Phoenix-v0", (ES_ATARI,)),
    "phoenix-exploration": Case("PhoenixNoFrameskip-v4", (ES_ATARI, *(f"{ES_ATARI} {flag}" for flag in EXPLORATIONS))),
    "phoenix-plain": Case("PhoenixNoFrameskip-v4", (ES_ATARI, "es_c51_atari.py --compile off")),
    "mwg-presets": Case("ZaxxonNoFrameskip-v4", (ES_ATARI, MWG_ATARI, f"{MWG_ATARI} --preset authors")),
    "full-replay": Case("ZaxxonNoFrameskip-v4", (f"{MWG_ATARI} --start-e 1",), 1_000_000),  # filled by random play
}


@dataclass
class Options:
    cases: tyro.conf.Positional[tuple[str, ...]] = ("cartpole", "phoenix")
    """any of the names in CASES, in this file"""
    classic_peer: Annotated[tuple[str, ...], tyro.conf.UseAppendAction] = ()
    """a command with CleanRL's flags and tags, such as "python /abs/c51.py"; may be given again"""
    atari_peer: Annotated[tuple[str, ...], tyro.conf.UseAppendAction] = ()
    """the same, for Atari"""
    cores: int = 1
    """the cores that each command may use"""
    copies: int = 1
    """run this many copies of each command at once, to measure a shared GPU; the rate is each copy's"""
    repeats: int = 3
    """rounds of alternation"""
    classic_steps: int = 20_000
    """learning steps timed on classic control"""
    atari_steps: int = 800
    """learning steps timed on Atari; use about 10,000 on a GPU"""
    skip: int = 0
    """learning steps before the timed ones, to time a policy late in training"""


class Measure(NamedTuple):
    rate: float
    memory: float  # the peak, in GB
    start_up: float  # seconds outside the timed steps: imports, set-up, the steps before them and the exit


def measure(command: list[str], steps: int, cores: int, copies: int) -> Measure:
    """Times the last `steps` steps of a command."""
    allowed = sorted(os.sched_getaffinity(0))[: cores * copies]
    with tempfile.TemporaryDirectory() as scratch, open(Path(scratch) / "log", "w+") as log:
        launched, processes = time.time(), []
        for copy in range(copies):
            pinned = ["taskset", "-c", ",".join(map(str, allowed[copy::copies])), *command, "--seed", str(copy + 1)]
            environment = os.environ | {"OMP_NUM_THREADS": str(cores)}
            processes.append(subprocess.Popen(pinned, cwd=scratch, env=environment, stdout=log, stderr=log))
        ends = [os.wait4(process.pid, 0) for process in processes]
        seconds = time.time() - launched
        if any(status for _, status, _ in ends):
            log.seek(0)
            sys.exit(f"{log.read()[-2000:]}\nerror: this command failed: {shlex.join(command)}")
        rates = []
        for folder in {path.parent for path in Path(scratch).rglob("events.out.tfevents.*")}:
            events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
            losses = events.Scalars("losses/loss")
            first, *_, last = (loss for loss in losses if loss.step > losses[-1].step - steps)
            rates.append((last.step - first.step) / (last.wall_time - first.wall_time))
        peak = max(usage.ru_maxrss for _, _, usage in ends) * 1024 / 1e9
        return Measure(median(rates), peak, seconds - steps / median(rates))


def run_case(name: str, options: Options) -> None:
    case = CASES[name]
    atari = "atari" in case.variants[0]
    peers, steps = (options.atari_peer, options.atari_steps) if atari else (options.classic_peer, options.classic_steps)
    total = case.warm_up + options.skip + steps
    # Epsilon is held low, so that every command runs its network at nearly every step, as softmax must.
    flags = f"--env-id {case.env_id} --learning-starts {case.warm_up} --total-timesteps {total + 1}"
    flags += f" --start-e 0.01 --buffer-size {min(total, 10**6)}" if atari else " --start-e 0.05"
    commands = {
        f"peer {number}, {Path(peer.split()[-1]).name}": shlex.split(f"{peer} {flags}")
        for number, peer in enumerate(peers, 1)
    }
    rivals = list(commands) or case.variants[:1]
    for variant in case.variants:
        script, *own_flags = variant.split()
        commands[variant] = [sys.executable, str(ROOT / script), *flags.split(), *own_flags]
    results: dict[str, list[Measure]] = {label: [] for label in commands}
    for _ in range(options.repeats):
        for label, command in commands.items():
            results[label].append(measure(command, steps, options.cores, options.copies))

    base = max(rivals, key=lambda label: median(each.rate for each in results[label]))
    print(f"\n{name}: {case.env_id}, cores {options.cores}, copies {options.copies}, ratios to {base}\n")
    print("| Command | Steps/s (range) | Ratio (range) | Peak GB | Start-up s |\n|---|---|---|---|---|")
    for label, measures in results.items():
        rates, memories, start_ups = zip(*measures, strict=True)
        ratios = [rate / other.rate for rate, other in zip(rates, results[base], strict=True)]  # round by round
        cells = [
            label,
            spread(rates, ",.0f"),
            spread(ratios, ".2f"),
            f"{max(memories):.2f}",
            f"{median(start_ups):.1f}",
        ]
        print("|", " | ".join(cells), "|", flush=True)


def spread(values: tuple[float, ...] | list[float], style: str) -> str:
    return f"{median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def main() -> None:
    options = tyro.cli(Options, description=__doc__)
    if unknown := set(options.cases) - set(CASES):
        sys.exit(f"error: unknown case {min(unknown)!r}; there are {', '.join(CASES)}")
    if (
        min(options.cores, options.copies, options.repeats, options.skip + 1) < 1
        or options.classic_steps < 2000
        or options.atari_steps < 200
    ):
        sys.exit("error: counts must be 1 or more, --classic-steps 2,000 or more, and --atari-steps 200 or more")
    if options.cores * options.copies > len(os.sched_getaffinity(0)):
        sys.exit(f"error: this needs {options.cores * options.copies} cores, and has {len(os.sched_getaffinity(0))}")
    for name in options.cases:
        run_case(name, options)


if __name__ == "__main__":
    main()
