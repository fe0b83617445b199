"""A script with the training scripts' interface and no torch, so that the sweep's tests start in milliseconds.

The env id picks what it does: Done finishes, Crash fails, Refuse exits before it has a folder, Die is killed, Held
is refused once as if locked, and Wait runs until it is stopped or a file named `go` appears in its log folder.
"""

import argparse
import dataclasses
import hashlib
import json
import os
import signal
import sys
import time
from pathlib import Path

FORMAT = 2
ATARI = Path(__file__).stem.endswith("atari")


class UsageError(Exception):
    pass


@dataclasses.dataclass
class Args:
    env_id: str = "Done"
    exp_name: str = Path(__file__).stem
    seed: int = 1
    total_timesteps: int = 100
    log_dir: str = "runs"
    resume: bool = False
    threads: int = 0
    cuda: bool = True
    note: str = ""


def parse_args(argv):
    parser = argparse.ArgumentParser()
    for field in dataclasses.fields(Args):
        kind = {"action": argparse.BooleanOptionalAction} if field.type is bool else {"type": field.type}
        parser.add_argument("--" + field.name.replace("_", "-"), default=field.default, **kind)
    return Args(**vars(parser.parse_args(argv)))


def check_args(args):
    pass


def make_env(args):
    if args.env_id not in ("Done", "Crash", "Refuse", "Die", "Wait", "Held"):
        raise UsageError(f"no such env: {args.env_id}")


def replay_bytes(args):
    return 7 * 2**30 if ATARI else 0


def folder_of(args):
    return Path(args.log_dir, f"{args.env_id}__{args.exp_name}__{args.seed}__0")


def learning_settings(args):
    return {"total_timesteps": args.total_timesteps}


def read_status(folder):
    path = folder / "status.json"
    return json.loads(path.read_text()) if path.exists() else {"state": "stopped", "step": 0}


def find_run(args, folders):
    if (folder_of(args) / "damaged").exists():
        raise UsageError("status.json is damaged")
    return folder_of(args) if folder_of(args).exists() else None


def main(args):
    if args.env_id == "Refuse":
        print("error: not enough memory")
        return 2
    if args.env_id == "Held" and not Path(args.log_dir, "go").exists():
        Path(args.log_dir, "go").touch()
        print("error: another process is training it")
        return 2
    folder = folder_of(args)
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "learning": learning_settings(args),
        "script_sha256": hashlib.sha256(Path(__file__).read_bytes()).hexdigest(),
    }
    (folder / "config.json").write_text(json.dumps(config))
    with (folder / "launches.jsonl").open("a") as launches:
        slot = {"gpu": os.environ.get("CUDA_VISIBLE_DEVICES"), "cores": os.environ.get("OMP_NUM_THREADS")}
        print(json.dumps(vars(args) | slot), file=launches)

    def save(state, step):
        (folder / "draft").write_text(
            json.dumps({"state": state, "step": step, "error": "the loss is NaN", "return": 12.5})
        )
        (folder / "draft").replace(folder / "status.json")

    stops = []
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: stops.append(True))
    save("running", 25)
    if args.env_id == "Die":
        os.kill(os.getpid(), signal.SIGKILL)
    if args.env_id == "Crash":
        save("failed", 25)
        sys.exit("error: the loss is NaN")
    while args.env_id == "Wait" and not Path(args.log_dir, "go").exists():
        time.sleep(0.02)
        if stops:
            save("stopped", 50)
            return 75
    save("finished", args.total_timesteps)
    return 0


if __name__ == "__main__":
    sys.exit(main(parse_args(sys.argv[1:])))
