"""`evaluate`: the scores of seeded episodes."""

import statistics

from ..errors import one_line
from .console import note, progress
from .options import EvaluateOptions
from .origin import choose_scripts
from .player import Player


def evaluate(options: EvaluateOptions) -> None:
    (script,) = choose_scripts([options.run], [options.script] if options.script else [])
    player, scores, cut_off = Player(options.run, script, options), [], 0
    for number in range(1, options.episodes + 1):
        with progress(f"episode {number}", "step") as bar:
            game = player.play(options.greedy, options.max_steps, lambda *_: bar.update())
        scores.append(game.score)
        cut_off += game.cut_off
        line = f"episode {number}: return {game.score:g} in {len(game.rewards):,} steps"
        print(line + ", cut off" * game.cut_off, flush=True)
    deviation = f", deviation {statistics.stdev(scores):.2f}" if len(scores) > 1 else ""
    print(
        f"{one_line(player.title)}, {player.policy_name(options.greedy)}: mean {statistics.fmean(scores):.2f}"
        f"{deviation}, from {min(scores):g} to {max(scores):g}"
    )
    if cut_off:
        note(f"--max-steps {options.max_steps} cut off {cut_off} of {len(scores)}, which count with their score so far")
