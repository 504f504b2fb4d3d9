from pathlib import Path

import pytest

from tuner.api.capture import recorder
from tuner.api.capture.kernel import CALLS
from tuner.core.errors import InputError
from tuner.task.captured import call_stem


def record(folder, size, saved=b"{}"):
    """As a process of its own would."""
    files = {f"{call_stem(CALLS, {'N': size})}.json": saved}
    recorder.Recorder(folder).slot({"name": "k"}, {"k.py": b"pass"}, {"N": size}, lambda: files)


def test_a_new_key_does_not_list_the_earlier_ones(tmp_path, monkeypatch):
    record(tmp_path, 0)
    monkeypatch.setattr(Path, "iterdir", lambda folder: pytest.fail(f"{folder} was listed"))
    for size in range(1, 4):
        record(tmp_path, size)
    assert len(list(tmp_path.glob(f"*/{CALLS}/*.json"))) == 4


@pytest.mark.parametrize("noted", [True, False])
def test_the_limits_hold_over_all_processes(tmp_path, monkeypatch, noted):
    monkeypatch.setattr(recorder, "MAX_KEYS", 3)
    monkeypatch.setattr(recorder, "MAX_BYTES", 30)
    for size in 0, 1, 1:
        record(tmp_path, size, bytes(10))
    if not noted:  # As after a process was killed while it saved a call.
        next(tmp_path.glob("*/.usage")).unlink()
    with pytest.raises(InputError, match="saved inputs would pass"):
        record(tmp_path, 2, bytes(11))
    record(tmp_path, 2, bytes(10))
    with pytest.raises(InputError, match="may have 3 keys"):
        record(tmp_path, 3, b"")
