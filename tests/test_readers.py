"""Whatever is read gives a value or one clear refusal, and every limit is such a refusal."""

import gzip
import json
import shutil
from contextlib import closing
from pathlib import Path
from random import Random

import msgpack
import pytest

from fleet.control.bans.file import from_toml
from fleet.control.reader import FieldReader
from fleet.field import records
from fleet.field.address import parse_address
from fleet.field.base import Document
from fleet.field.codec import MAX_RECORD_BYTES, decode, encode
from fleet.field.dump import restore
from fleet.field.records import Deletion
from fleet.field.sqlite import EmbeddedField
from fleet.results.documents import status_document, trial_document
from tests.mangling import mangled_bytes, mangled_tree
from tests.recordings import cache, t4, write
from tests.support import SCALE
from tui import one_frame
from tui.state import PANES
from tuner.core.errors import InputError
from tuner.interop.formats.results import read_recording
from tuner.interop.replay import RecordedKernel
from tuner.task.file import load_task

DUMP = Path(__file__).parent / "fleet" / "field" / "format-1.dump"
KINDS = {each.KIND: each for each in vars(records).values() if hasattr(each, "KIND")}
BAN = b'[[ban]]\nwhere = "BM >= 128"\ntask = "gemm"\nshape = { M = 512 }\nreason = "spills"\n'


def refusals(read, inputs):
    refused = []
    for each in inputs:
        try:
            read(each)
            refused.append(False)
        except InputError:
            refused.append(True)
    return sum(refused) / len(refused)


@pytest.fixture
def field():
    with closing(EmbeddedField(None)) as opened:
        restore(DUMP, opened)
        yield opened


def test_a_damaged_record_is_skipped_or_else_comes_back_as_it_is_written(field):
    rng, whole = Random(0), []
    stored = [(kind, each.body) for kind in field.kinds() for each in field.documents(kind)]
    stored += [("trial", body) for key in field.searches() for body in field.read(key, 0, 3)]
    for name, body in stored * 150:
        kind, tree = KINDS[name.partition(":")[0]], mangled_tree(msgpack.unpackb(body), rng)
        for damaged in mangled_bytes(body, rng), msgpack.packb(tree):
            whole.append((record := decode(kind, damaged)) is not None)
            assert record is None or encode(decode(kind, encode(record))) == encode(record)
    assert 0.05 < sum(whole) / len(whole) < 0.6


def test_no_damaged_record_stops_the_listings_or_the_dashboard(field):
    rng = Random(1)
    stored = [(kind, each) for kind in field.kinds() for each in field.documents(kind)]
    for kind, sound in stored * 80:
        tree = mangled_tree(msgpack.unpackb(sound.body), rng)
        field.drop(kind, sound.id)
        field.merge(kind, [Document(sound.id, sound.revision, msgpack.packb(tree))])
        snapshot = FieldReader(field).snapshot()
        shown = [status_document(snapshot), *map(trial_document, FieldReader(field).trials())]
        assert json.dumps(shown, allow_nan=False)
        assert one_frame(field, rng.choice(list(PANES)), 150, 50).count("\n") == 50
        field.drop(kind, sound.id)
        field.merge(kind, [sound])


@pytest.mark.parametrize("make", [cache, t4])
def test_a_damaged_recording_is_read_or_refused(tmp_path, make):
    rng, path, document = Random(2), tmp_path / "r.json", make()
    if "cache" in document:
        document["cache"] = dict(list(document["cache"].items())[:4])
    else:
        del document["results"][4:]

    def read(data):
        path.write_bytes(data)
        kernel = RecordedKernel(read_recording(str(path)))
        assert kernel.task("t").version
        assert kernel.optimum_ms >= 0

    text = json.dumps(document).encode()
    trees = (json.dumps(mangled_tree(document, rng)).encode() for _ in range(500))
    flips = (mangled_bytes(data, rng) for data in [text, gzip.compress(text, mtime=0)] * 200)
    assert 0.1 < refusals(read, [*trees, *flips]) < 0.9


def test_a_damaged_task_ban_url_or_dump_is_read_or_refused(tmp_path):
    rng, folder = Random(3), shutil.copytree(SCALE, tmp_path / "t")

    def task(data):
        (folder / "task.toml").write_bytes(data)
        load_task(folder)

    def dump(data):
        (tmp_path / "d").write_bytes(gzip.compress(data, 1))
        with closing(EmbeddedField(None)) as field:
            restore(tmp_path / "d", field)

    for read, sound, count in [
        (task, (SCALE / "task.toml").read_bytes(), 600),
        (lambda data: from_toml(data, "bans"), BAN, 2000),
        (
            lambda data: parse_address(data.decode("latin-1")),
            b"rediss://u:p@[::1]:5/2?prefix=x",
            2000,
        ),
        (dump, gzip.decompress(DUMP.read_bytes()), 60),
    ]:
        assert 0.1 < refusals(read, [mangled_bytes(sound, rng) for _ in range(count)]) < 1


@pytest.mark.parametrize(("name", "limit"), [("scale.c", "64 MiB"), ("task.toml", "4 MiB")])
def test_a_huge_file_of_a_task_is_refused_unread(tmp_path, name, limit):
    folder = shutil.copytree(SCALE, tmp_path / "t")
    with (folder / name).open("ab") as file:
        file.truncate(2**36)
    with pytest.raises(InputError, match=f"{name}: is over {limit}"):
        load_task(folder)


def test_a_huge_record_is_neither_written_nor_read():
    with pytest.raises(InputError, match="the limit is 16"):
        encode(Deletion("x" * MAX_RECORD_BYTES, 0))
    assert (
        decode(Deletion, msgpack.packb([1, "deletion", {"author": "x" * 2**24, "at": 0}])) is None
    )


@pytest.mark.parametrize("name", ["r.json", "r.json.gz"])
def test_a_recording_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr("tuner.interop.formats.document.MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="when unpacked"):
        read_recording(write(tmp_path / name, cache()))
