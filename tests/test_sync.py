import difflib
import shutil

import pytest

from scripts import sync


def test_the_scripts_have_not_drifted():
    diff = sync.drift()
    assert not diff, f"carry your edit to the other scripts with scripts/sync.py FILE:\n{diff}"


@pytest.mark.parametrize("twins", sync.TWINS)
def test_twins_differ_only_in_the_backup(twins):
    es, ql = ((sync.ROOT / name).read_text().splitlines() for name in twins)
    changed = [line for line in difflib.unified_diff(ql, es, n=0) if line[0] == "+" and line.strip("+ \n")]
    assert len(changed) == 5 and "return (pi" in changed[-1]


@pytest.fixture
def edit(tmp_path):
    for name in sync.SCRIPTS:
        shutil.copy(sync.ROOT / name, tmp_path)

    def edit(name, *replacements):
        """Edits one script and syncs it. Returns the scripts that then hold the last replacement."""
        text = (tmp_path / name).read_text()
        for old, new in replacements:
            text = text.replace(old, new, 1)
        (tmp_path / name).write_text(text)
        drifted = sync.drift(tmp_path)
        sync.sync(tmp_path / name)
        assert drifted and not sync.drift(tmp_path)
        return [name for name in sync.SCRIPTS if new in (tmp_path / name).read_text()]

    return edit


def test_an_edit_reaches_the_scripts_that_share_it(edit):
    assert edit("mwg_atari.py", ("hashlib.sha256", "hashlib.sha512")) == list(sync.SCRIPTS)
    assert edit("ql_c51.py", ("eps=0.01 / args.batch_size", "eps=0.02 / args.batch_size")) == list(sync.SCRIPTS[:4])
    assert edit("ql_c51_atari.py", ("CHUNK = 16_384", "CHUNK = 64")) == [
        name for name in sync.SCRIPTS if "atari" in name
    ]
    assert edit("mwg.py", ("count > 1e-30", "count > 1e-29")) == ["mwg.py", "mwg_atari.py"]
    assert edit("mwg.py", ("# a time-out bootstraps", "# as before")) == ["es_c51.py", "ql_c51.py", "mwg.py"]
    assert edit("es_c51.py", ("nn.Linear(120, 84)", "nn.Linear(120, 85)")) == list(sync.SCRIPTS[:2])
    assert edit("es_c51.py", ("(pi.unsqueeze(2) * pmfs)", "(pmfs * pi.unsqueeze(2))")) == [
        "es_c51.py",
        "es_c51_atari.py",
    ]


def test_a_new_helper_and_its_import_come_along(edit, tmp_path):
    helper = "def quick_hash(data: bytes) -> str:\n    return hex(zlib.crc32(data))\n\n\ndef digest("
    changes = [
        ("import zipfile\n", "import zipfile\nimport zlib\n"),
        (".hexdigest()[:32]", ".hexdigest()[:32] + quick_hash(b'')"),
    ]
    assert edit("es_c51.py", *changes, ("def digest(", helper)) == list(sync.SCRIPTS)
    assert "import zlib\n" in (tmp_path / "mwg_atari.py").read_text()
