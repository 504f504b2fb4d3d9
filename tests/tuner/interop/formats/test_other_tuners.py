"""The files here are made by hand, with the members that KTT 2 and CLBlast write."""

import json
import sqlite3
from contextlib import closing, suppress
from random import Random

import pytest

from tests.mangling import mangled_bytes, mangled_tree
from tests.recordings import write
from tuner.core.errors import InputError
from tuner.interop.formats.results import read_recording

STATUSES = {
    "Ok": None,
    "CompilationFailed": "build-error",
    "ComputationFailed": "crash",
    "ValidationFailed": "wrong",
    "DeviceLimitsExceeded": "static-reject",
}


def ktt(kernel="twice"):
    results = [
        {
            "CompilationOverhead": 2e6,
            "ComputationResults": [{"Duration": 10.0, "KernelFunction": "f"}],
            "Configuration": [
                {"Name": "GROUP", "Value": 32 << at, "ValueType": "UnsignedInt"},
                {"Name": "RATE", "Value": 0.5, "ValueType": "Double"},
                {"Name": "PAD", "Value": True, "ValueType": "Bool"},
            ],
            "ExtraDuration": 2.5,
            "KernelName": kernel,
            "Status": status,
            "TotalDuration": 12.5,
            "TotalOverhead": 3e6,
        }
        for at, status in enumerate(STATUSES)
    ]
    plain_run = results[0] | {"Configuration": [], "KernelName": "reference"}
    metadata = {"Device": "Example GPU", "KttVersion": "2.1.0", "TimeUnit": "Microseconds"}
    return {"Metadata": metadata, "Results": [*results, plain_run]}


def ktt_xml():
    def attributes(members):
        simple = {k: v for k, v in members.items() if not isinstance(v, list)}
        return " ".join(f'{k}="{str(v).replace("True", "true")}"' for k, v in simple.items())

    text = (
        f'<?xml version="1.0"?>\n<TuningData><Metadata {attributes(ktt()["Metadata"])} /><Results>'
    )
    for result in ktt()["Results"]:
        pairs = "".join(f"<Pair {attributes(pair)} />" for pair in result["Configuration"])
        text += f"<KernelResult {attributes(result)}><Configuration>{pairs}</Configuration>"
        text += "</KernelResult>\n"
    return text + "</Results></TuningData>"


def clblast(kernel="Xgemm"):
    head = {"kernel_family": "xgemm_1", "precision": "32", "best_time": "0.10", "device": "gfx90a"}
    sizes = {"arg_m": "1024", "arg_n": "512", "arg_alpha": "2.00"}
    results = [
        {"kernel": kernel, "time": time, "parameters": {"MWG": size, "PRECISION": 32}}
        for size, time in ((16, 0.25), (32, 0.1))
    ]
    return head | sizes | {"results": results}


@pytest.mark.parametrize("make", [ktt, ktt_xml])
def test_ktts_results_are_read(tmp_path, make):
    found = read_recording(write(tmp_path / "r", make()))
    assert (found.device, found.kernel) == ("Example GPU", "twice")
    assert [m.rejection and m.rejection.status for m in found.measurements] == [*STATUSES.values()]
    first = found.measurements[0]
    assert repr(first.config) == repr({"GROUP": 32, "RATE": 0.5, "PAD": True})
    assert (first.time_ms, first.rung_costs_s["static"]) == (0.0125, 2)


def test_ktts_unit_is_milliseconds_by_default(tmp_path):
    found = read_recording(write(tmp_path / "r.json", ktt() | {"Metadata": {"TimeUnit": ""}}))
    assert (found.device, found.measurements[0].time_ms) == ("r", 12.5)


def test_clblasts_results_are_read(fleet, tmp_path):
    found = fleet.json("import", write(tmp_path / "r.json", clblast()))
    assert (found["task"], found["device"]) == ("Xgemm", "gfx90a")
    assert found["shape"] == {"M": 1024, "N": 512}
    assert [(t["config"]["MWG"], t["time_ms"]) for t in fleet.json("trials")] == [
        (16, 0.25),
        (32, 0.1),
    ]


def test_one_of_several_kernels_is_chosen_by_name(fleet, tmp_path):
    (document := ktt("a"))["Results"] += ktt("b")["Results"][:2]
    file = write(tmp_path / "r.json", document)
    assert "has the kernels 'a', 'b'" in fleet("import", file, status=2).stderr
    assert [fleet.json("import", file, "--task", name)["new_trials"] for name in "ab"] == [5, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (clblast("gemm_kernel_selection"), "a score and not a time"),
        (json.dumps(ktt()).replace("TimeUnit", "TimeUnits"), "Did you mean 'TimeUnit'?"),
        (json.dumps(ktt()).replace('"Ok"', '"ok"'), "Results[0]: Status: 'ok' is unknown"),
        (json.dumps(ktt()).replace("Metadata", "metadata"), "Did you mean 'Metadata'?"),
        (json.dumps(clblast()).replace('"time"', '"Time"'), "Did you mean 'time'?"),
        (ktt_xml()[:-30], "is not whole XML"),
        ({"sections": []}, "is CLBlast's database, which Fleet does not read."),
        ({"kind": "fleet-export", "winners": []}, "is Fleet's export"),
        ({"version_number": "1.0", "tunable_parameters": []}, "is Kernel Tuner's best configs"),
        ({"metadata": {"hardware": {}}, "schema_version": "1.0.0"}, "is T4 metadata"),
        ({"results": [{"command": "a", "parameters": {"n": "1"}}]}, "is hyperfine's"),
        ({"context": {}, "benchmarks": []}, "is Google Benchmark's"),
        ({"1": {"BLOCK_SIZE_M": 16}}, "is vLLM's"),
        ('{"input": ["cuda"], "result": [[1]]}\n' * 2, "is a TVM tuning log"),
        ('{"op_code":0,"worker_id":"w"}\n' * 2, "is an Optuna journal"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_file_that_is_not_read_is_named(tmp_path, content, message):
    with pytest.raises(InputError) as raised:
        read_recording(path := write(tmp_path / "r.json", content))
    assert str(raised.value).startswith(f"{path}: ") and message in str(raised.value)


def test_so_is_a_table_or_a_database(fleet, tmp_path):
    (tmp_path / "ktt.csv").write_text("Kernel name,Computation duration (us),GROUP\nk,5,32\n")
    (tmp_path / "op.csv").write_text("Validator,PT_VERSION,2.2.0\n")
    with closing(sqlite3.connect(tmp_path / "study.db")) as database:
        database.execute("CREATE TABLE trials (id)")
    for name, form in ("ktt.csv", "KTT's CSV"), ("op.csv", "TunableOp"), ("study.db", "SQLite"):
        assert form in fleet("import", tmp_path / name, status=2).stderr


@pytest.mark.parametrize("make", [ktt, clblast, ktt_xml])
def test_a_damaged_file_is_read_or_refused(tmp_path, make):
    rng, path, read = Random(0), tmp_path / "r", 0
    for _ in range(300):
        if make is ktt_xml:
            path.write_bytes(mangled_bytes(make().encode(), rng))
        else:
            path.write_text(json.dumps(mangled_tree(make(), rng)))
        with suppress(InputError):
            read += bool(read_recording(str(path)).measurements)
    assert 0 < read < 290
