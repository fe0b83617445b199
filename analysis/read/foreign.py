"""Names a file that can't be read for what it is, with advice that fits."""

from pathlib import Path

EXPORT = "write its results to a CSV file with the columns algorithm, env_id, seed, and score or step and return"
KINDS = {
    ".xlsx .xlsm .xls .ods .numbers": "a spreadsheet; save the sheet as CSV UTF-8",
    ".gz .bz2 .xz .zst .tgz": "a compressed file; unpack it, and name what it holds",
    ".zip .tar .7z": "an archive, or an SB3 model; unpack it, or name the folder with the run's logs",
    ".pt .pth .ckpt .safetensors .cleanrl_model": "a saved model; name the folder with the run's logs",
    ".pkl .pickle .joblib": f"a pickle, which could run code and so is never loaded; {EXPORT}",
    ".parquet .feather .arrow": f"an Arrow table; {EXPORT}",
    ".h5 .hdf5": f"an HDF5 file; {EXPORT}",
    ".npy .mat": f"a file of bare arrays; {EXPORT}",
    ".db .sqlite .sqlite3": f"a database; {EXPORT}",
    ".wandb": f"a Weights & Biases log; {EXPORT}",
    ".json .jsonl": f"JSON, but not Dopamine's list of Iteration, Value and Agent; {EXPORT}",
    ".yml .yaml .toml": "a file of settings; name the folder with the runs",
    ".png .jpg .gif .mp4 .pdf .html": "a picture or a document; name the runs that it was made from",
}
BY_SUFFIX = {suffix: kind for suffixes, kind in KINDS.items() for suffix in suffixes.split()}


def kind_of(path: Path) -> str | None:
    """None for a file that may be CSV."""
    if path.name == "progress.csv":
        with path.open("rb") as file:
            if b"time/total_timesteps" in file.readline(2**16):
                return "SB3's table of running means; name the run's monitor.csv, evaluations.npz or events"
    return BY_SUFFIX.get(path.suffix.lower())
