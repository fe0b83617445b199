"""A film of the game beside each action's predicted return distribution."""

import importlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import gymnasium as gym
import matplotlib
import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from ..errors import UsageError
from ..report.style import COLOURS, STYLE
from .options import WatchOptions
from .player import Player

BINS = 120  # that a Gaussian mixture is drawn with


class Scene(NamedTuple):
    picture: np.ndarray
    output: torch.Tensor  # the network's, for this state
    action: int
    score: float


def record(player: Player, max_steps: int) -> list[Scene]:
    scenes = []
    for action in player.play(max_steps):
        picture = np.asarray(player.env.env.render())
        if picture.ndim != 3:
            raise UsageError(f"{player.args.env_id} draws no pictures")
        with torch.no_grad():
            output = player.agent.online(torch.tensor(player.env.obs[None]))[0]
        scenes.append(Scene(picture, output, action, player.episode.score))
    return scenes


def distributions(player: Player, outputs: torch.Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bin edges, the mass in each bin (steps, A, bins), and the means (steps, A)."""
    script = player.script
    if hasattr(script, "mixture_head"):
        mixture = script.mixture_head(outputs)
        means, reach = script.mixture_mean(mixture), 3 * script.mixture_std(mixture)
        edges = torch.linspace((means - reach).min(), (means + reach).max(), BINS + 1)
        cdf = torch.distributions.Normal(mixture.mean, mixture.std).cdf(edges[:, None, None, None])
        return edges.numpy(), (cdf * mixture.weight).sum(-1).diff(dim=0).permute(1, 2, 0).numpy(), means.numpy()
    atoms, pmfs = player.agent.atoms.numpy(), outputs.softmax(2).numpy()
    edges = np.append(atoms, 2 * atoms[-1] - atoms[-2]) - (atoms[1] - atoms[0]) / 2
    peaks = pmfs.max((0, 1))
    first, last = np.flatnonzero(peaks >= 0.01 * peaks.max())[[0, -1]]  # leave out the atoms that are never visible
    first = max(first - 1, 0)
    return edges[first : last + 3], pmfs[..., first : last + 2], pmfs @ atoms


def draw(player: Player, scenes: list[Scene]) -> Iterator[Image.Image]:
    edges, masses, means = distributions(player, torch.stack([scene.output for scene in scenes]))
    count, game = player.env.n_actions, player.env.env.unwrapped
    names = game.get_action_meanings() if player.script.ATARI else [f"action {action}" for action in range(count)]
    columns = math.ceil(count / 6)
    figure = Figure(figsize=(8, 4), dpi=100, layout="constrained")
    canvas = FigureCanvasAgg(figure)
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(2, 3))[0]
    screen = left.subplots()
    screen.axis("off")
    image = screen.imshow(scenes[0].picture, interpolation="nearest", animated=True)
    caption = screen.text(0.5, -0.02, " ", ha="center", va="top", transform=screen.transAxes, animated=True)
    left.suptitle(f"{player.script.ALGORITHM} on {player.args.env_id}")
    right.supxlabel("Predicted discounted return, with its mean. The action taken is orange")
    panels = right.subplots(math.ceil(count / columns), columns, sharex=True, squeeze=False).ravel()
    moving = []
    for panel, name in zip(panels, names, strict=False):
        panel.set(xlim=edges[[0, -1]], ylim=(0, 1.05), yticks=[])
        panel.set_title(name, loc="left", pad=2)
        bars = panel.stairs(masses[0, 0], edges, fill=True, animated=True)
        moving.append((bars, panel.axvline(0, color="black", linewidth=0.8, animated=True)))
    for panel in panels[count:]:
        panel.axis("off")
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)  # axes and text are the slow part, so they are drawn once
    for step, scene in enumerate(scenes):
        canvas.restore_region(background)
        image.set_data(scene.picture)
        caption.set_text(f"step {step + 1}, score {scene.score:g}")
        for action, (bars, mean) in enumerate(moving):
            bars.set_data(masses[step, action] / masses[step].max())
            bars.set_color(COLOURS[action == scene.action])
            mean.set_xdata([means[step, action]])
        for artist in (image, caption, *(artist for pair in moving for artist in pair)):
            figure.draw_artist(artist)
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def watch(options: WatchOptions) -> None:
    out = options.out or options.run / "watch.gif"
    if out.suffix.lower() not in (".gif", ".mp4"):
        raise UsageError(f"--out must end in .gif or .mp4, not {out.name}")
    try:
        if video := out.suffix.lower() == ".mp4":
            importlib.import_module("imageio_ffmpeg")
        player = Player(options, "rgb_array")
        scenes = record(player, options.max_steps)
    except (ImportError, gym.error.DependencyNotInstalled) as error:
        raise UsageError(f"{error}: pip install 'imageio[ffmpeg]' 'gymnasium[classic-control]'") from error
    fps = 15 if player.script.ATARI else min(player.env.env.metadata.get("render_fps", 30), 50)
    with matplotlib.rc_context(STYLE):
        frames = list(draw(player, scenes))
    out.parent.mkdir(parents=True, exist_ok=True)
    still = frames[len(frames) // 2]
    still.save(out.with_suffix(".png"))
    if video:
        importlib.import_module("imageio").mimwrite(out, [np.asarray(frame) for frame in frames], fps=fps)
    else:
        first, *rest = (frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
        first.save(out, save_all=True, append_images=rest, duration=1000 / fps, loop=0, optimize=False)
    print(f"Wrote {out} and {out.with_suffix('.png')}: {len(scenes)} steps, return {player.episode.score:g}")
