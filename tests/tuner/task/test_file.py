import codecs
import shutil

import pytest

from fleet.api.options import check_strategies
from tests.support import SCALE, edit, write_task
from tuner.core.errors import InputError
from tuner.task.file import load_task
from tuner.task.files import File, unpack


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SCALE, tmp_path / "my tâsk")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('name = "scale"', "name = scale", "line 1"),
        ('name = "scale"', "", "'name' is missing"),
        ("tolerance", "Tolerance", "unknown key 'Tolerance'. Did you mean 'tolerance'?"),
        ("source =", "sorce =", "kernel.c: unknown key 'sorce'. Did you mean 'source'?"),
        ('entry = "scale"', "rules = []\ntolerance = 0", "Move it above the first [table]"),
        ('entry = "scale"', 'entry = "Scale"', "has no 'Scale'. Did you mean 'scale'?"),
        ("[kernel.c]", "[kernel.C]", "unknown backend 'C'. Did you mean 'c'?"),
        ('"scale.c"', '"scal.c"', "kernel.c.source: there is no file 'scal.c'. Did you mean"),
        ("reference.py:scale", "reference.py", "should name a file and a function"),
        ("reference.py:scale", "reference.py:scal", "has no 'scal'. Did you mean 'scale'?"),
        ("% UNROLL", "% unroll", "rules[0]: unknown name 'unroll'. Did you mean 'UNROLL'?"),
        ("== 0", "== 7", "no config meets them all"),
        ('basin = ["BLOCK"]', 'basin = ["BLOK"]', "basin: unknown knob 'BLOK'"),
        ("{ BLOCK = 64,", "{ BLOK = 64,", "baseline: unknown knob 'BLOK'"),
        ("{ BLOCK = 64,", "{ BLOCK = 65,", "BLOCK = 65 is not among [64, 256, 1024]"),
        ("% UNROLL == 0", "> 64", "breaks the rule 'BLOCK > 64'"),
        ("[1, 2, 4]", "[]", "knobs.UNROLL: is empty"),
        ("[1, 2, 4]", "4", "knobs.UNROLL: should be a list"),
        ("[1, 2, 4]", "[1, 2, 2]", "2 is listed twice"),
        ("[1, 2, 4]", "[1, nan]", "knobs.UNROLL[1]: should be a finite number"),
        ("[1, 2, 4]", "{ min = 1 }", "knobs.UNROLL: give either 'values', or both"),
        ("[1, 2, 4]", "{ min = 1, mx = 4 }", "knobs.UNROLL: unknown key 'mx'. Did you mean 'max'?"),
        ("[1, 2, 4]", '{ min = 1, max = "4" }', "knobs.UNROLL.max: should be a number"),
        ("[1, 2, 4]", "{ min = 4, max = 1 }", "min = 4 is above max = 1"),
        ("[1, 2, 4]", "{ min = 1, max = 2.0 }", "a range of floats needs a 'step'"),
        ("[1, 2, 4]", "{ min = 1, max = 4, step = 0 }", "step = 0 should be above 0"),
        ("[1, 2, 4]", "{ min = 1, max = 4, step = 1e-17 }", "too many values"),
        ("[1, 2, 4]", "{ min = 0, max = 4, factor = 2 }", "min should be above 0"),
        ("[1, 2, 4]", "{ min = 1, max = 4, factor = 1.0001 }", "Take a larger factor"),
        ("[1, 2, 4]", "{ min = 2, max = 99999 }", "1 is not among [2, 3, 4, ..., 99999]"),
        ("[1, 2, 4]", '{ values = [1], when = "BLOK" }', "UNROLL.when: unknown name 'BLOK'"),
        ("[1, 2, 4]", '{ values = [1], when = "UNROLL" }', "UNROLL depends on UNROLL"),
        ("[64, 256, 1024]", '{ values = [64], when = "N" }', "basin: BLOCK is not always active"),
        ("[64, 256, 1024]", "{ min = 1, max = 9999 }", "basin: BLOCK has over 1,000 values"),
        ("tolerance = 1e-6", 'strategy = "evolv"', "strategy: unknown strategy 'evolv'"),
        ("tolerance = 1e-6", "strategies.beam.with = 2", "no setting 'with'. Did you mean 'width'"),
        ("tolerance = 1e-6", "strategies.beam.cap = 0", "beam.cap: should be greater than"),
        ("tolerance = 1e-6", 'strategies.auto.members = ["auto"]', "have no members themselves"),
        ("UNROLL = [", "N = [1]\nUNROLL = [", "a shape variable has this name too"),
        ("N = 100000", "N = -1", "shapes[0].N: should be a whole number from 0 up"),
        ("N = 100000", "N = 3000000000", "does not fit int32"),
        ("N = 1001", "M = 1001", "check_shapes[0]: unknown shape variable 'M'"),
        ('"int32"', '"int"', "args[2].type: unknown type 'int'. Did you mean 'int32'?"),
        ('role = "out"', 'role = "in"', "none is an output"),
        ('value = "N"', 'value = "N / 3"', "should be a whole number"),
        ('value = "N"', 'value = "BLOK"', "args[2].value: unknown name 'BLOK'"),
        (', value = "N"', "", "give either 'shape'"),
        ('entry = "scale"', "limits = { spils = 0 }", "Did you mean 'spills'?"),
        ("tolerance = 1e-6", 'files = ["*.dat"]', "nothing matches '*.dat'"),
        ("tolerance = 1e-6", 'files = ["../*"]', "should lie inside the folder"),
    ],
)
def test_an_error_is_named_with_its_place(folder, old, new, message):
    edit(folder / "task.toml", old, new)
    with pytest.raises(InputError) as raised:
        check_strategies(load_task(folder))
    assert str(raised.value).startswith(f"{folder / 'task.toml'}: ")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"# é\n{text}".encode(),
    ],
    ids=["bom", "crlf", "utf-16", "comment"],
)
def test_how_the_file_was_saved_makes_no_difference(folder, save):
    (folder / "task.toml").write_bytes(save((SCALE / "task.toml").read_text()))
    assert load_task(folder).version == load_task(SCALE).version


def test_a_task_is_a_file_a_folder_or_a_family(tmp_path):
    assert load_task(SCALE / "task.toml").name == load_task(SCALE).name == "scale"
    assert len(load_task("gemm").knobs("c")) >= 6
    with pytest.raises(InputError, match="Did you mean 'gemm'"):
        load_task("gem")
    with pytest.raises(InputError, match=r"has no task\.toml"):
        load_task(tmp_path)


def test_shapes_can_be_replaced_but_not_misspelt():
    assert load_task(SCALE, [{"N": 5}, {"N": 7}]).spec.shapes == [{"N": 5}, {"N": 7}]
    with pytest.raises(InputError, match="unknown variable 'n'"):
        load_task(SCALE, [{"n": 5}])
    with pytest.raises(InputError, match="'K' is missing"):
        load_task("gemm", [{"M": 5, "N": 5}])


def test_only_what_the_task_uses_travels(tmp_path):
    folder = write_task(
        tmp_path,
        before='#if MODE\n#include "a.h"\n#endif',
        kernel='flags = ["-I", "inc", "-include", "forced.h"]',
        top='files = ["data"]',
        reference="from helper import ref\n",
    )
    extra = {"a.h": "#include <b.h>", "inc/b.h": '#include "c.h"', "inc/c.h": "", "forced.h": ""}
    extra |= {"helper.py": "from pkg import deep", "pkg/deep.py": "", "data/table.bin": "1"}
    for path, text in (extra | {"notes.txt": "", "unused.h": ""}).items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text)
    assert set(load_task(folder).files) == {"k.c", "ref.py", *extra}


def test_files_stay_inside_the_folder(tmp_path):
    (tmp_path / "common.h").write_text("")
    with pytest.raises(InputError, match=r"'\.\./common\.h' lies outside"):
        load_task(write_task(tmp_path / "task", before='#include "../common.h"'))
    for path in "../escaped", "a/../../escaped", str(tmp_path / "escaped"):
        with pytest.raises(InputError, match="outside its folder"):
            unpack({path: File(b"")}, tmp_path / "into")
    assert not (tmp_path / "escaped").exists()


def test_basin_knobs_are_chosen_when_left_out(tmp_path):
    knobs = f"ONE = [1]\nHUGE = {list(range(100))}\nA = [1, 2]\nB = [1, 2, 3]\nC = [1, 2]"
    assert load_task(write_task(tmp_path, knobs=knobs)).basin_knobs == ["A", "B"]


def test_knobs_may_be_ranges_and_conditional(tmp_path):
    knobs = """
    A = { min = 2, max = 9, step = 3, when = "KIND == 'tiled'" }
    B = { min = 16, max = 100, factor = 2 }
    C = { min = 0.5, max = 0.7, step = 0.1 }
    KIND = ["plain", "tiled"]
    """
    task = load_task(write_task(tmp_path, knobs=knobs, top="baseline = { B = 32 }"))
    values = [list(each) for each in task.knobs("c").values()]
    assert values == [[2, 5, 8], [16, 32, 64], [0.5, 0.6, 0.7], ["plain", "tiled"]]
    assert task.baseline("c", {"N": 1}) == {"B": 32, "C": 0.5, "KIND": "plain"}
    assert (task.basin_knobs, task.space("c", {"N": 1}).count_up_to(99)) == (["B", "C"], 36)
