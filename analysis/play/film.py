"""`watch`: a film of the game beside what the agent predicts."""

import contextlib
import importlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from PIL import Image, PngImagePlugin

from ..errors import UsageError, one_line
from ..report.style import STYLE, wrap
from .console import note, progress
from .film_panels import Update, distribution_panels, value_panel
from .forecast import Forecast, NoDistribution
from .options import WatchOptions
from .origin import choose_scripts
from .player import Player

SIZE = (800, 400)
MOST_STEPS = {".gif": 5_000, ".mp4": 30_000}  # Pillow holds all of a GIF's frames in memory
MOST_PANELS = 24
STAMP = "distrl watch"  # in a still's metadata


class Scene(NamedTuple):
    shape: tuple[int, ...]
    packed: bytes
    action: int
    score: float

    @property
    def picture(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self.packed), np.uint8).reshape(self.shape)


def record(player: Player, options: WatchOptions, suffix: str) -> tuple[list[Scene], Forecast, str]:
    """The scenes, the predictions in them, and how the episode ended."""
    scenes, forecast = list[Scene](), Forecast(player, options.trust_distribution)

    def look(obs: np.ndarray, action: int) -> None:
        if len(scenes) == MOST_STEPS[suffix]:
            raise UsageError(
                f"a {suffix} holds up to {len(scenes):,} steps, and the episode goes on: lower --max-steps"
            )
        try:
            picture = np.asarray(player.env.render())
        except NotImplementedError:
            picture = np.empty(0)
        if picture.ndim != 3:
            raise UsageError(f"{player.args.env_id} draws no pictures")
        pixels = (picture * 255 if picture.dtype.kind == "f" and picture.max() <= 1 else picture).astype(np.uint8)
        scenes.append(Scene(pixels.shape, zlib.compress(pixels.tobytes(), 1), action, player.env.episode.score))
        forecast.add(obs, action)
        bar.update()

    with progress("playing", "step") as bar:
        game = player.play(options.greedy, options.max_steps, look)
    return scenes, forecast, f"{len(scenes)} steps, return {game.score:g}" + ", cut off" * game.cut_off


def predictions(figure: SubFigure, player: Player, forecast: Forecast) -> Update:
    names = [f"action {action}" for action in range(player.env.n_actions)]
    if player.script.ATARI:
        names = player.env.env.unwrapped.get_action_meanings()
    try:
        if len(names) <= MOST_PANELS:
            return distribution_panels(figure, names, forecast.distribution())
        note(f"the film shows action values, as it has room for the distributions of only {MOST_PANELS} actions")
    except NoDistribution as lack:
        note(f"the film shows no return distribution, as {lack}")
    return value_panel(figure, names, forecast.q())


def draw(player: Player, scenes: list[Scene], forecast: Forecast) -> Iterator[Image.Image]:
    figure = Figure(figsize=(SIZE[0] / 100, SIZE[1] / 100), dpi=100, layout="constrained")
    canvas = FigureCanvasAgg(figure)
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(2, 3))[0]
    screen = left.subplots()
    screen.axis("off")
    image = screen.imshow(scenes[0].picture, interpolation="nearest", animated=True)
    caption = screen.text(0.5, -0.02, " ", ha="center", va="top", transform=screen.transAxes, animated=True)
    left.suptitle(wrap(one_line(player.title), 40))
    update = predictions(right, player, forecast)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)  # axes and text are the slow part, so they are drawn once
    with progress("drawing", "frame", len(scenes)) as bar:
        for step, scene in enumerate(scenes):
            canvas.restore_region(background)
            image.set_data(scene.picture)
            caption.set_text(f"step {step + 1}, score {scene.score:g}")
            for artist in (image, caption, *update(step, scene.action)):
                figure.draw_artist(artist)
            yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
            bar.update()


def keep_still(frames: Iterator[Image.Image], index: int, path: Path) -> Iterator[Image.Image]:
    (metadata := PngImagePlugin.PngInfo()).add_text("Software", STAMP)
    for step, frame in enumerate(frames):
        if step == index:
            frame.save(path, pnginfo=metadata)
        yield frame


def write_film(out: Path, frames: Iterator[Image.Image], fps: float) -> None:
    if out.suffix.lower() == ".mp4":
        with importlib.import_module("imageio").get_writer(out.absolute(), fps=fps) as video:
            for frame in frames:
                video.append_data(np.asarray(frame))
    else:
        small = (frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
        next(small).save(out, save_all=True, append_images=small, duration=1000 / fps, loop=0, optimize=False)


def check_out(out: Path, still: Path) -> None:
    """The film is named by the user, but the still isn't, so it replaces only an earlier still."""
    if out.is_dir():
        raise UsageError(f"--out {out} is a folder")
    with contextlib.suppress(OSError), Image.open(still) as image:
        if image.info.get("Software") == STAMP or (image.size == SIZE and out.exists()):
            return
    if still.exists():
        raise UsageError(f"{still} isn't an earlier film's still and would be replaced; choose another --out")


def watch(options: WatchOptions) -> None:
    out = options.out or options.run / "watch.gif"
    if (suffix := out.suffix.lower()) not in MOST_STEPS:
        raise UsageError(f"--out must end in .gif or .mp4, not {out.name}")
    check_out(out, still := out.with_suffix(".png"))
    (script,) = choose_scripts([options.run], [options.script] if options.script else [])
    for driver in "SDL_VIDEODRIVER", "SDL_AUDIODRIVER":  # or pygame complains on a machine without a screen
        os.environ.setdefault(driver, "dummy")
    try:
        for module in ("imageio", "imageio_ffmpeg") if suffix == ".mp4" else ():
            importlib.import_module(module)
        player = Player(options.run, script, options, "rgb_array")
        scenes, forecast, ending = record(player, options, suffix)
    except (ImportError, gym.error.DependencyNotInstalled) as error:
        raise UsageError(f"{error}: pip install 'imageio[ffmpeg]' 'gymnasium[classic-control]'") from error
    fps = 15 if player.script.ATARI else min(player.env.env.metadata.get("render_fps") or 30, 50)
    out.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(STYLE):
        write_film(out, keep_still(draw(player, scenes, forecast), len(scenes) // 2, still), fps)
    print(f"Wrote {out} and {still}: {ending}")
