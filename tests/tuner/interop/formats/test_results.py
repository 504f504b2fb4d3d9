import gzip
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.properties import QUICK, VALUES
from tests.recordings import BEST, KNOBS, LEGAL, cache, t4, write
from tuner.core.config import canonical
from tuner.core.errors import InputError
from tuner.interop.formats.document import parse
from tuner.interop.formats.results import read_recording, recording_of
from tuner.interop.replay import RecordedKernel


def summary(recording):
    return [
        (m.config, m.time_ms, m.rejection and m.rejection.status) for m in recording.measurements
    ]


def first_entry(document):
    return next(iter(document["cache"].values())) if "cache" in document else document["results"][0]


@pytest.mark.parametrize("name", ["r.json", "r.json.gz"])
@pytest.mark.parametrize("make", [cache, t4])
def test_times_and_failures_are_read(tmp_path, name, make):
    recording = read_recording(write(tmp_path / name, make()))
    assert recording.knobs == KNOBS
    assert (BEST, 2, None) in summary(recording)
    statuses = Counter(status for _, _, status in summary(recording))
    assert statuses == {None: LEGAL - 10, "crash": 6, "build-error": 4}


def test_costs_are_read_and_t4_times_its_runs(tmp_path):
    def costs(document):
        recording = read_recording(write(tmp_path / "r.json", document))
        return RecordedKernel(recording).measurement(BEST).rung_costs_s

    assert costs(cache()) == {"static": 1, "correctness": 0.2, "timing": 0.3}
    assert costs(t4()) == pytest.approx({"static": 1, "correctness": 0, "timing": 0.006})


def test_a_device_without_a_name_takes_the_files(tmp_path):
    assert read_recording(write(tmp_path / "a.json", cache())).device == "Card One"
    assert read_recording(write(tmp_path / "MI.json.gz", cache(device_name=""))).device == "MI"
    assert read_recording(write(tmp_path / "v1.2_T4.json", t4())).device == "v1.2_T4"


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"time": 0}, "crash"),
        ({"time": -1.0}, "crash"),
        ({"time": float("nan")}, "crash"),
        ({"time": None}, "crash"),
        ({"time": True}, "crash"),
        ({"time": 1e20}, "crash"),
        ({"time": "InvalidConfig"}, "static-reject"),
        ({"__error__": "CompilationFailedConfig"}, "build-error"),
    ],
)
def test_an_unusable_time_is_a_failure(tmp_path, change, status):
    first_entry(document := cache()).update(change)
    assert summary(read_recording(write(tmp_path / "r.json", document)))[0][1:] == (None, status)


def test_t4_units_objectives_and_wrong_answers(tmp_path):
    document = t4()
    document["metadata"]["timeunit"] = "seconds"
    one, two, three = document["results"][:3]
    one |= {"objectives": ["latency"], "measurements": [{"name": "latency", "value": 0.5}]}
    two["measurements"][1] |= {"value": 250, "unit": "us"}
    three["correctness"] = 0
    found = [each[1:] for each in summary(read_recording(write(tmp_path / "r.json", document)))[:3]]
    assert found == [(500, None), (0.25, None), (None, "wrong")]


@pytest.mark.slow
@pytest.mark.parametrize("make", [cache, t4])
def test_an_interrupted_file_gives_every_whole_record(tmp_path, caplog, make):
    document = make()
    text, whole = (
        json.dumps(document),
        summary(read_recording(write(tmp_path / "r.json", document))),
    )
    last = json.dumps(
        [*document["cache"].values()][-1] if make is cache else document["results"][-1]
    )
    end = text.rindex(last) + len(last)
    for cut in range(end - len(last) - 8, len(text), 3):
        caplog.clear()
        found = summary(read_recording(write(tmp_path / "r.json", text[:cut])))
        if cut > end - len(last):
            assert found == (whole if cut >= end else whole[:-1])
        assert found == whole[: len(found)] and len(found) >= LEGAL - 2
        assert f"Using its {len(found)} whole records" in caplog.text
    packed = gzip.compress(text.encode())
    (tmp_path / "r.gz").write_bytes(packed[: 2 * len(packed) // 3])
    found = summary(read_recording(str(tmp_path / "r.gz")))
    assert found == whole[: len(found)] and 0 < len(found) < LEGAL


def without(document, key):
    del first_entry(document)[key]
    return document


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is not JSON"),
        ("[1]", "is in an unknown format. Fleet reads"),
        ({"Metadata": {}, "runs": []}, "unknown format: its keys are 'Metadata', 'runs'."),
        (t4() | {"results": []}, "has no results"),
        (json.dumps(cache()).replace('"time":', "time", 1), "is not JSON (line 1, column"),
        ({"ConfigurationSpace": {}}, "is a T1 file"),
        (cache() | {"cache": {}}, "has no results"),
        (cache() | {"cache": []}, "'cache' should be an object"),
        (cache() | {"cache": {"k": 3}}, "cache['k']: 3 should be an object"),
        (without(cache(), "tile"), "cache['8,1,1,0,15']: 'tile' is missing"),
        (without(cache(), "time"), "'time' is missing"),
        (cache(lambda config: "1,5"), "the time '1,5' is text"),
        (without(without(t4(), "measurements"), "times"), "results[0]: has no time. Add"),
        (json.dumps(t4()).replace('"correct"', '"Correct"'), "Did you mean 'correct'?"),
        (t4() | {"metadata": {"timeunit": "ticks"}}, "'ticks' is not a unit of time"),
        (json.dumps(t4()).replace('"tile"', '"til"', 1), "only some results have the knob 'til'"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_format_error_is_named_with_its_place(tmp_path, content, message):
    with pytest.raises(InputError) as raised:
        read_recording(path := write(tmp_path / "r.json", content))
    assert str(raised.value).startswith(f"{path}: ")
    assert message in str(raised.value)


def test_a_task_is_its_kernel_knobs_and_size(tmp_path):
    def digest(document):
        return RecordedKernel(read_recording(write(tmp_path / "r.json", document))).digest

    turned = {name: values[::-1] for name, values in reversed(KNOBS.items())}
    assert digest(cache()) == digest(cache(lambda config: 1.0, turned, device_name="Other"))
    assert digest(cache()) == digest(cache(problem_size=[512.0, 256.0]))
    others = cache(kernel_name="k"), cache(problem_size=[9]), cache(knobs=KNOBS | {"width": [7]})
    assert len({digest(cache()), *map(digest, others)}) == 4


@pytest.mark.parametrize(("name", "unit"), [("GFLOPS", ""), ("hit_rate", ""), ("used", "J")])
def test_a_t4_objective_that_is_not_a_time_is_ignored(tmp_path, name, unit):
    entries = [{"name": name, "value": 7000, "unit": unit}, {"name": "time", "value": 2}]
    result = {"configuration": {"A": 1}, "objectives": [name], "measurements": entries}
    (found,) = read_recording(write(tmp_path / "r.json", {"results": [result]})).measurements
    assert found.time_ms == 2


def test_a_file_may_break_off_within_a_character(tmp_path):
    data = json.dumps(cache()).encode("utf-16")
    (odd := tmp_path / "odd.json").write_bytes(data[:5001])
    (even := tmp_path / "even.json").write_bytes(data[:5000])
    assert summary(read_recording(str(odd))) == summary(read_recording(str(even))) != []


@pytest.mark.parametrize("spelt", [str, float, "{:f}".format])
@pytest.mark.parametrize("make", [cache, t4])
def test_a_number_is_one_value_however_it_is_spelt(tmp_path, make, spelt):
    plain = read_recording(write(tmp_path / "r.json", document := make()))
    for entry in (list(document.get("cache", {}).values()) or document["results"])[::2]:
        config = entry.get("configuration", entry)
        config["tile"] = spelt(config["tile"])
    found = read_recording(write(tmp_path / "r.json", document))
    assert repr((found.knobs, summary(found))) == repr((plain.knobs, summary(plain)))


def test_a_knob_with_a_decimal_has_floats_and_other_text_stays(tmp_path):
    configs = [{"A": "0.500000", "B": "007"}, {"A": 1, "B": "1,5"}, {"A": "1", "B": "1e999"}]
    results = [{"configuration": each, "times": {"runtimes": [1]}} for each in configs]
    knobs = read_recording(write(tmp_path / "r.json", {"results": results})).knobs
    assert repr(knobs) == repr({"A": [0.5, 1.0], "B": ["007", "1,5", "1e999"]})


def only_time(tmp_path, entry, **result):
    result |= {"configuration": {"A": 1}, "objectives": [entry["name"]], "measurements": [entry]}
    return read_recording(write(tmp_path / "r.json", {"results": [result]})).measurements[0].time_ms


@pytest.mark.parametrize(
    ("name", "unit", "time_ms"),
    [("cost", "s", 8000), ("kernel_time", "", 8), ("runtime_us", None, 0.008), ("time", "", 8)],
)
def test_a_figure_is_a_time_by_its_unit_or_its_name(tmp_path, name, unit, time_ms):
    assert only_time(tmp_path, {"name": name, "value": 8, "unit": unit}) == time_ms
    assert only_time(tmp_path, {"name": name, "value": [7, 9], "unit": unit}) == time_ms


@pytest.mark.parametrize(
    ("name", "unit"), [("score", ""), ("GBps", ""), ("latency", "cycles"), ("time_share", "")]
)
def test_no_other_figure_is_a_time(tmp_path, name, unit):
    entry = {"name": name, "value": 8, "unit": unit}
    assert only_time(tmp_path, entry, times={"runtimes": [1, 2]}) == 1.5
    with pytest.raises(InputError, match=f"Nothing says that '{name}' is a time"):
        only_time(tmp_path, entry)


@pytest.mark.parametrize("empty", [None, "", [], {}])
def test_an_empty_member_is_a_missing_one(tmp_path, empty):
    blank = dict.fromkeys(["objectives", "invalidity", "correctness", "times"], empty)
    results = [
        blank | {"measurements": [{"name": "time", "value": 2, "unit": empty}]},
        blank | {"measurements": empty, "times": {"runtimes": [3], "validation": empty}},
    ]
    results = [each | {"configuration": {"A": at}} for at, each in enumerate(results)]
    results.append(results[0] | {"configuration": {}})
    document = {"metadata": {"device": empty, "timeunit": empty}, "results": results}
    found = read_recording(write(tmp_path / "r.json", document))
    assert (found.device, summary(found)) == ("r", [({"A": 0}, 2, None), ({"A": 1}, 3, None)])
    first_entry(document := cache(objective="score")).update(score=empty, __error__=empty)
    assert read_recording(write(tmp_path / "r.json", document)).measurements[0].time_ms


@QUICK
@given(st.lists(st.tuples(VALUES, st.floats(1e-6, 1e6)), min_size=1, max_size=4))
def test_a_cache_and_a_t4_file_both_give_back_each_value_and_time(rows):
    entries = {str(at): {"A": value, "time": time} for at, (value, time) in enumerate(rows)}
    results = [
        {"configuration": {"A": value}, "measurements": [{"name": "time", "value": time}]}
        for value, time in rows
    ]
    for document in {"tune_params": {"A": []}, "cache": entries}, {"results": results}:
        text = json.dumps(document)
        found = recording_of(text, *parse(text, "f"), "f").measurements
        assert [each.time_ms for each in found] == [time for _, time in rows]
        for each, (value, _) in zip(found, rows, strict=True):
            own = each.config["A"]
            assert own == (float(value) if type(own) is float else canonical(value))


def test_a_cost_of_tuning_is_not_the_time_and_a_repeated_config_is_named(tmp_path, caplog):
    entries = [{"name": "compile_time", "value": 900, "unit": "ms"}]
    result = {"objectives": ["compile_time"], "measurements": entries, "times": {"runtimes": [2]}}
    results = [result | {"configuration": {"A": value}} for value in (32, "32", 32.0, 1)]
    found = read_recording(write(tmp_path / "r.json", {"results": results}))
    assert {each.time_ms for each in found.measurements} == {2}
    assert "2 of its results repeat a config" in caplog.text
