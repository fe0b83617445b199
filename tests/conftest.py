import pytest
from hypothesis import settings
from tensorboard.summary.writer import event_file_writer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory, worker_id):
    """Tests compile afresh, once for all workers, and leave the user's cache alone."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str((base if worker_id == "master" else base.parent) / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def event_files_sort_as_they_were_written():
    """TensorBoard reads files by name, which ends in the second and a count, so it takes a 100th before a 99th.

    Only a test can stop and resume a run within one second. Here every count has the same width.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(event_file_writer, "_global_uid", event_file_writer.AtomicCounter(10**6))
        yield
