import gzip
import json
import re
import tomllib
from collections import Counter
from contextlib import closing
from dataclasses import replace
from random import Random

import pytest

from fleet.control import imports
from fleet.field import open_field
from tests.mangling import mangled_tree
from tests.recordings import BEST, KNOBS, LEGAL, cache, entries, t4, write
from tests.support import DOUBLE, write_task
from tuner.core.errors import InputError
from tuner.interop.formats.results import read_recording
from tuner.interop.formats.t1 import draft_of_t1, values_in
from tuner.task.files import MAX_BYTES

MENUS = "\n".join(f"{name} = {values}" for name, values in KNOBS.items())
SAVES = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
}


def t1(**kernel):
    vector = {"Type": "float", "MemoryType": "Vector", "Size": "ProblemSize[0]"}
    return {
        "General": {"OutputFormat": "JSON"},
        "ConfigurationSpace": {
            "TuningParameters": [
                {"Name": "STEP", "Values": "[2**i for i in range(3)]", "Default": 2},
                {"Name": "MODE", "Values": "[0] + list(range(2, 4))", "Default": 3},
            ],
            "Conditions": [{"Expression": "STEP * MODE != 6"}],
        },
        "KernelSpecification": {
            "Language": "C",
            "KernelName": "k",
            "KernelFile": "k.c",
            "ProblemSize": [64],
            "Arguments": [
                {"Name": "y", "AccessType": "WriteOnly", **vector},
                {"Name": "x", "AccessType": "ReadOnly", **vector},
                {"Name": "n", "Type": "int32", "MemoryType": "Scalar", "FillValue": 64},
            ],
            **kernel,
        },
    }


def results(fleet, *words):
    return [(t["config"], t["status"], t["time_ms"]) for t in fleet.json("trials", *words)]


def test_an_imported_trial_says_so_and_offers_no_command(fleet, tmp_path):
    fleet("import", write(tmp_path / "blur.json", cache()))
    show = "trials", "--show", fleet.json("trials")[0]["id"]
    assert "It was imported." in fleet(*show).stdout
    assert fleet.json(*show)["command"] == ""


@pytest.mark.parametrize("make", [cache, t4])
def test_results_are_listed_with_their_failures_once_and_win_nothing(fleet, tmp_path, make):
    file = write(tmp_path / "blur.json", make())
    first, again = fleet.json("import", file), fleet.json("import", file)
    assert (first["new_trials"], again["new_trials"], again["results"]) == (LEGAL, 0, LEGAL)
    kinds = {"RuntimeFailedConfig": "crash", "CompilationFailedConfig": "build-error"}
    assert results(fleet, "blur") == [
        (config, kinds.get(took, "ok"), took if runs else None) for config, took, runs in entries()
    ]
    assert first["statuses"] == Counter(status for _, status, _ in results(fleet))
    assert fleet.json("winners") == []


def test_an_interrupted_file_gives_its_whole_records_and_the_full_one_the_rest(fleet, tmp_path):
    text = json.dumps(cache())
    part = fleet("import", write(tmp_path / "a.json", text[: text.index('"24,1,1,0,15"') + 40]))
    whole = sum(config["block"] < 24 for config, _, _ in entries())
    assert "warning" in part.stderr and len(results(fleet)) == whole
    assert fleet.json("import", write(tmp_path / "a.json", text))["new_trials"] == LEGAL - whole


@pytest.mark.slow
@pytest.mark.parametrize("spelt", [int, float, str])
def test_history_steers_a_search_but_only_what_is_measured_wins(fleet, tmp_path, spelt):
    is_best = " && ".join(f"{name} == {value}" for name, value in BEST.items())
    body = f"{DOUBLE} if ({is_best}) y[0] = 9;"
    task = write_task(tmp_path / "t", body, MENUS, name="blur")
    for entry in (document := cache())["cache"].values():
        entry |= {name: spelt(entry[name]) for name in document["tune_params"]}
    fleet("import", write(tmp_path / "a.json", document))
    report = fleet.json("tune", task, "--budget", "4")
    own = [trial for trial in fleet.json("trials") if not trial["imported"]]
    assert len(own) == report["new_trials"] == 4
    assert (BEST, "wrong") in [(trial["config"], trial["status"]) for trial in own]
    assert report["winners"][0]["config"] in [t["config"] for t in own if t["status"] == "ok"]


def test_text_values_match_a_rule_and_the_device_comes_from_the_metadata(fleet, tmp_path):
    listed = [{"configuration": {"V": v}, "times": {"runtimes": [7]}} for v in ("16", "32")]
    metadata = {"device": "Example GPU", "timeunit": "microseconds"}
    fleet("import", write(tmp_path / "a.json", {"metadata": metadata, "results": listed}))
    (trial,) = fleet.json("trials", "--where", "V == 32")
    assert (trial["device"], trial["config"], trial["time_ms"]) == ("Example GPU", {"V": 32}, 0.007)


@pytest.mark.parametrize("spelt", [str, float])
def test_values_that_an_earlier_release_stored_are_the_same_values(fleet, tmp_path, spelt):
    file = write(tmp_path / "a.json", cache())
    recording = read_recording(file)
    old = [
        replace(m, config={k: spelt(v) for k, v in m.config.items()})
        for m in recording.measurements
    ]
    with closing(open_field(None)) as field, pytest.MonkeyPatch.context() as patch:
        patch.setattr(imports, "canonical", lambda value: value)  # It made ids of the spellings.
        subject = imports.subject_for(field, recording, imports.ImportOptions())
        imports.add_histories(field, [replace(recording, measurements=old)], [subject])
    where = " and ".join(f"{name} == {value}" for name, value in BEST.items())
    assert repr(results(fleet, "--where", where)) == repr([(BEST, "ok", 2.0)])
    assert fleet.json("import", file)["new_trials"] == 0
    assert len(results(fleet)) == LEGAL


def test_imported_values_are_listed_as_the_task_spells_them(fleet, tmp_path):
    knobs = 'A = ["16", "32"]\nB = [1.0, 2.0]\nC = [false, true]'
    fleet("submit", write_task(tmp_path / "t", knobs=knobs))
    result = {"configuration": {"A": 32, "B": "2", "C": "1"}, "times": {"runtimes": [7]}}
    fleet("import", write(tmp_path / "a.json", {"results": [result]}))
    assert repr(results(fleet)) == repr([({"A": "32", "B": 2.0, "C": True}, "ok", 7.0)])


def test_t4_results_go_to_the_task_that_has_their_knobs(fleet, tmp_path):
    fleet("submit", write_task(tmp_path / "t", knobs=MENUS, name="mine"))
    summary = fleet.json("import", write(tmp_path / "a.json", t4()), "--device", "A100")
    assert (summary["task"], summary["device"]) == ("mine", "A100")
    fleet("tasks", "delete", "mine", "--yes")
    assert results(fleet) == []


@pytest.mark.parametrize("save", SAVES)
def test_files_are_read_as_people_save_them(fleet, tmp_path, save):
    (folder := tmp_path / "mes données").mkdir()
    for name, document in ("cache", cache(device_name="Carte à puce")), ("t1", t1()):
        text = json.dumps(document, indent=1, ensure_ascii=False)
        (tmp_path / f"{name}.json").write_text(text)
        (folder / f"{name} é.json").write_bytes(SAVES[save](text))
    assert fleet.json("import", folder / "cache é.json")["device"] == "Carte à puce"
    assert fleet.json("import", tmp_path / "cache.json")["new_trials"] == 0
    fleet("import", folder / "t1 é.json", "--to", folder / "k")
    fleet("import", tmp_path / "t1.json", "--to", tmp_path / "k")
    assert (folder / "k/task.toml").read_text() == (tmp_path / "k/task.toml").read_text()


@pytest.mark.parametrize(
    ("make", "key", "slip"),
    [
        (cache, "device_name", "Device_Name"),
        (cache, "tune_params_keys", "tune_param_keys"),
        (t4, "invalidity", "Invalidity"),
        (t1, "Conditions", "conditions"),
        (t1, "Default", "Defaults"),
    ],
)
def test_a_misspelt_key_is_named_with_the_right_one(fleet, tmp_path, make, key, slip):
    file = write(tmp_path / "a.json", json.dumps(make()).replace(f'"{key}"', f'"{slip}"'))
    assert f"{slip!r}. Did you mean {key!r}?" in fleet("import", file, status=2).stderr


@pytest.mark.slow
def test_a_t1_file_becomes_a_task_that_runs(fleet, tmp_path):
    (tmp_path / "k.c").write_text(f"void k(float *y, float *x, int n) {{ {DOUBLE} }}")
    words = "import", write(tmp_path / "a.json", t1()), "--to", tmp_path / "k"
    left = "\n".join(fleet.json(*words)["left"])
    for account in "Write a reference", "Not carried over: General", "it has STEP=1":
        assert account in left
    task = tomllib.loads((tmp_path / "k/task.toml").read_text())
    assert task["knobs"] == {"STEP": [1, 2, 4], "MODE": [0, 2, 3]}
    assert (task["rules"], task["baseline"]) == (["STEP * MODE != 6"], {"STEP": 1, "MODE": 3})
    assert fleet.json("check", tmp_path / "k")[0]["status"] in ("ok", "contended")
    assert fleet.json(*words)["files"] == []


@pytest.mark.parametrize(
    ("kernel", "grid"),
    [
        ({"Language": "OpenCL"}, "ceil((64) / (STEP))"),
        ({"Language": "OpenCL", "GlobalSizeType": ""}, "ceil((64) / (STEP))"),
        ({"Language": "OpenCL", "GlobalSizeType": "CUDA"}, "64"),
        ({"Language": "CUDA", "GlobalSize": {"X": 64.0, "Y": ""}}, "64"),
        ({"Language": "CUDA", "GlobalSize": {}, "GridDivX": []}, "ceil(X / ((STEP)))"),
    ],
)
def test_a_t1_launch_has_the_defaults_of_the_tool_that_wrote_it(kernel, grid):
    sizes = {"LocalSize": {"X": "STEP"}, "GlobalSize": {"X": "64"}}
    (table,) = draft_of_t1(t1(**sizes | kernel), "a.json").keys["kernel"].values()
    assert (table["grid"], table["block"]) == ([grid], ["STEP"])


def test_t1_data_has_the_defaults_of_the_tool_that_wrote_it():
    def fill(argument, **kernel):
        argument |= {"Type": "float", "MemoryType": "Vector", "Size": 4}
        return draft_of_t1(t1(Arguments=[argument], **kernel), "a").keys["args"][0].get("range")

    assert fill({"FillValue": 3}) == [3, 3]
    assert fill({"FillValue": 3, "FillType": "Random"}, ProblemSize=None) == [0, 3]
    assert fill({"FillValue": 3, "FillType": "Random"}) is fill({}) is None


@pytest.mark.parametrize(
    ("language", "memory", "args"),
    [
        ("CUDA", {"MemType": "Constant"}, [("w_passed", "in", None), ("w", "in", "w")]),
        ("CUDA", {"MemoryType": "Symbol"}, [("w", "in", "w")]),
        ("OpenCL", {"MemType": "Constant"}, [("w", "in", None)]),
        ("OpenCL", {"MemoryType": "Local"}, [("w", "local", None)]),
    ],
)
def test_a_t1_argument_is_in_the_memory_that_it_names(language, memory, args):
    argument = {"Name": "w", "Type": "float", "MemoryType": "Vector", "Size": "STEP"}
    argument |= {"AccessType": "ReadOnly"} | memory
    draft = draft_of_t1(t1(Language=language, Arguments=[argument]), "a.json")
    assert [(a["name"], a["role"], a.get("symbol")) for a in draft.keys["args"]] == args
    assert not re.search(r"\bw\b", " ".join(draft.left))


def test_empty_values_and_spellings_change_no_t1_task():
    odd = t1(CompilerOptions=[""], SharedMemory="", Device={}, ProblemSize=["64"]) | {"Search": {}}
    step, mode = (space := odd["ConfigurationSpace"])["TuningParameters"]
    step |= {"Type": "uint", "Values": "['1', 2.0, 4, '4']", "Default": "2"}
    mode["Default"] = 3.0
    space["Conditions"].append({"Expression": "", "Parameters": ["STEP"]})
    odd["KernelSpecification"]["Arguments"][2] |= {"FillValue": "64", "FillType": ""}
    found, plain = draft_of_t1(odd, "a.json"), draft_of_t1(t1(), "a.json")
    assert (repr(found.keys), found.left) == (repr(plain.keys), plain.left)


def test_a_gpu_kernels_launch_and_missing_source_are_accounted_for():
    sizes = {"LocalSize": {"X": "STEP"}, "GridDivX": ["STEP", "MODE"]}
    draft = draft_of_t1(t1(Language="CUDA", KernelFile="../k.cu", **sizes), "a.json")
    table = draft.keys["kernel"]["cuda"]
    assert (table["grid"], table["block"]) == (["ceil(X / (STEP * MODE))"], ["STEP"])
    assert draft.left[0] == "Copy the kernel's source into the task's folder, as k.cu."


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "[open('{mark}', 'w')]",
        "__import__('os').system('touch {mark}')",
        "[x for x in range(10**12)]",
        "[1 for a in range(10**4) for b in range(10**4) if a < 0]",
        "[9**9**9]",
        "[1] * 10**10",
    ],
)
def test_a_value_list_is_never_run_and_never_endless(tmp_path, text):
    with pytest.raises(InputError, match=r"^Values: "):
        values_in(text.format(mark=tmp_path / "ran"), "Values")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_damaged_t1_file_is_a_task_or_an_error_that_names_it():
    rng, refused = Random(0), 0
    for _ in range(1500):
        if isinstance(document := mangled_tree(t1(Language="CUDA", LocalSize={}), rng), dict):
            try:
                tomllib.loads(draft_of_t1(document, "a.json").toml())
            except InputError as error:
                refused += 1
                assert str(error).startswith("a.json")
    assert 100 < refused < 1400


def test_a_t1_kernel_that_cannot_be_read_is_refused(tmp_path):
    with (tmp_path / "huge.c").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    for name, why in ("huge.c", "is over"), ("n" * 300 + ".c", "cannot be read"):
        with pytest.raises(InputError, match=why):
            draft_of_t1(t1(KernelFile=name), str(tmp_path / "a.json"))
