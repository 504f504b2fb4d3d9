"""The examples of the README and the manual are run, and their links lead somewhere."""

import re
import shlex
import shutil
import sys
import tomllib
from contextlib import chdir, closing
from functools import partial

import pytest

from tests.endpoints import Endpoint
from tests.fleet.advisors.scripts import judge, recording
from tests.fleet.cli.test_help import COMMANDS, parse
from tests.fleet.cli.test_import import t1
from tests.fleet.cli.test_import_triton import write as write_triton
from tests.recordings import cache, write
from tests.support import ROOT, SCALE
from tests.tuner.task.test_qmatmul import MODEL, write_model
from tuner.core.home import home_folder
from tuner.measure.peaks import measure_peaks
from tuner.task.parse import parse_spec

PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
NOT_RUN = re.compile(r"^(make|pip|systemctl|launchctl|fleet serve) ?.*", re.M)
NEEDS_SHELL = re.compile(r"^(?!fleet )|[|&;<>$`*~]")
# Options that keep each command short, and safe on a loaded machine.
BRIEFLY = {
    "tune": "--budget 2 --timing admit",
    "submit": "--budget 2 --timing admit",
    "check": "--timing admit",
    "agent": "--until-idle",
    "tui": "--once",
    "verify": "--margin 0.99 --slowdown 1000",
}
# The ids in the pages, each with the command that lists real ones.
IDS = {"4f09c2": "bans", "09daeb30": "trials"}
ADMITTING = "import functools, tuner\n" + "".join(
    f"tuner.{name} = functools.partial(tuner.{name}, timing='admit')\n"
    for name in ("tune", "tune_kernel", "tune_workload")
)
# Text in the pages that stands for the reader's own files, devices and programs.
PLACEHOLDERS = {
    "./my-benchmark": "true",
    "make release": "true",
    "dispatch moe": "dispatch moe.csv",
    "delete NAME": "delete gemm --yes",
    " | dot -Tsvg": "",
    "~/.config/systemd/user/": "",
    "~/.triton/cache": ".",
    "~/Library/LaunchAgents/": "",
    "--speed 10": "--speed 1000",
    "python serve.py": f"'{sys.executable}' serve.py",
    "cpu:0": "cpu",
    "cpu:1": "cpu",
}
PEAKS = "fleet peaks --gflops 9999 --bandwidth 9999\n"
TUNED = PEAKS + "fleet tune gemm --shape M=16,N=16,K=16\n"
MOE = """shape.TOKENS,shape.N,knob.BLOCK_M,knob.BLOCK_N,knob.BLOCK_K,knob.GROUP_M,time_ms
1,512,16,64,64,1,1
64,512,16,64,64,1,2
"""
BEFORE = {
    "bans": "fleet submit gemm",
    "commands": TUNED,
    "coordination": "fleet submit gemm",
    "dashboard": "",
    "dispatch": PEAKS + "fleet tune gemm --shape M=8,N=16,K=16 --shape M=32,N=16,K=16",
    "families": PEAKS,
    "fleet": PEAKS + "fleet submit gemm",
    "operations": TUNED,
    "other-tuners": "fleet submit gemm",
    "recordings": "",
    "strategies": PEAKS,
}


def blocks(page, language=r"\w+"):
    """Each is a language, the name of a file to save it as or nothing, and the text."""
    fenced = re.findall(r"^```(\w*) ?(\S*)\n(.*?)^```$", PAGES[page].read_text(), re.M | re.S)
    return [block for block in fenced if re.fullmatch(language, block[0])]


def run(fleet, folder, text, replaced=PLACEHOLDERS):
    """Runs a script line by line, with a shell only where it needs one. Returns the output."""
    for placeholder, real in replaced.items():
        text = text.replace(placeholder, real)
    text = re.sub(r"(^| +)# .*", "", NOT_RUN.sub("", text), flags=re.M).replace("\\\n", "")
    output = ""
    for line in filter(None, text.splitlines()):
        if line.startswith("fleet ") and "--trial" not in line:
            line += " " + BRIEFLY.get(line.split()[1], "")
        for example, listing in IDS.items():
            if example in line:
                line = line.replace(example, fleet.json(listing)[0]["id"])
        if NEEDS_SHELL.search(re.sub(r'"[^"$`]*"', "", line)):
            output += fleet.shell(line, folder).stdout
        else:
            with chdir(folder):
                output += fleet(*shlex.split(line)[1:], EDITOR="true").stdout
    return output


def follow(fleet, folder, page, languages=r"\w+"):
    for language, name, text in blocks(page, languages):
        if name:
            (folder / name).write_text(text)
        elif language == "python":
            (folder / "example.py").write_text(ADMITTING + text)
            fleet.shell(f"'{sys.executable}' example.py", folder)
        elif language == "sh":
            run(fleet, folder, text)


@pytest.fixture
def folder(tmp_path):
    (empty := tmp_path / "work").mkdir()
    return empty


@pytest.mark.slow
def test_the_first_kernel_is_tuned_exported_and_verified(fleet, folder):
    follow(fleet, folder, "first-kernel")
    follow(fleet, folder, "exports")
    (winner,) = fleet.json("winners")
    assert (winner["task"], winner["oracle"]) == ("transpose", "reference")
    assert {"transpose.o", "winners.h", "report.html"} <= {file.name for file in folder.iterdir()}


@pytest.mark.slow
def test_the_python_examples_run_and_the_first_is_short(fleet, folder):
    follow(fleet, folder, "python")
    assert [winner["task"] for winner in fleet.json("winners")] == ["twice"] * 3
    assert len(blocks("python")[0][2].splitlines()) < 10


@pytest.mark.slow
def test_the_kernel_tuner_example_runs(fleet, folder):
    follow(fleet, folder, "other-tuners", "python")
    assert [winner["task"] for winner in fleet.json("winners")] == ["twice"]


def test_the_manuals_workload_is_submitted(fleet, folder):
    ((_, name, text),) = blocks("workloads", "csv")
    (folder / name).write_text(text)
    run(fleet, folder, fleet_lines("workloads")[1])
    shapes = {task["task"]: len(task["shapes"]) for task in fleet.json("tasks")}
    assert shapes == {"gemm": 2, "rms_norm": 1}


@pytest.mark.slow
@pytest.mark.parametrize("page", BEFORE)
def test_a_pages_commands_run(fleet, folder, server, page, monkeypatch):
    # `fleet peaks --measure` has no option to admit the timings of a loaded machine.
    admitting = partial(measure_peaks, contended="admit")
    monkeypatch.setattr("fleet.agent.peaks.measure_peaks", admitting)
    write(folder / "A100.json.gz", cache())
    write(folder / "MI250X.json.gz", cache(device_name="Card Two"))
    write(folder / "convolution_T1.json", t1())
    write_model(folder / "model.gguf", MODEL)
    write_triton(folder, kernel="matmul_kernel")
    (folder / "moe.csv").write_text(MOE)
    for _, name, text in blocks(page, "csv"):
        (folder / name).write_text(text)
    script = "\n".join([BEFORE[page], *(text for _, _, text in blocks(page, "sh"))])
    # `doctor` fails where the machine's disk is nearly full, which is no fault of the page.
    own = {"redis://SERVER:7379": server.url, "fleet doctor ": "fleet doctor || true "}
    assert run(fleet, folder, script, PLACEHOLDERS | own)


@pytest.mark.slow
def test_the_advisors_commands_run(fleet, folder):
    with closing(Endpoint(**{"qwen3-8b": judge(0.5, 0), "trained": judge(1, 0)})) as server:
        settings = blocks("advisors", "toml")[0][2].replace("http://127.0.0.1:8080/v1", server.url)
        (home_folder() / "advisors.toml").write_text(settings)
        own = {"python train.py": """sh -c 'echo trained > "$FLEET_OUTPUT/model"'"""}
        replay = "--replay", recording(folder), "--speed", 1e6, "--budget", 200, "--until-idle"
        fleet("agent", "--box", "a", *replay)
        texts = [text for _, _, text in blocks("advisors", "sh")]
        assert "local is now trained" in run(fleet, folder, PEAKS + "".join(texts), own)


@pytest.mark.slow
def test_the_readmes_commands_run(fleet, folder, server):
    (folder / "kernel.c").write_text(blocks("first-kernel")[0][2])
    (folder / "mine.py").write_text(blocks("first-kernel", "python")[0][2])
    (folder / "model.csv").write_text(blocks("README", "csv")[0][2])
    (folder / "serve.py").write_text(blocks("triton", "python")[0][2])
    reference = "cp mine.py reference.py\n"
    own = {"redis://127.0.0.1:7379": server.url, "fleet tune . ": f"{reference}fleet tune . "}
    script = "".join(text for _, _, text in blocks("README", "sh"))
    run(fleet, folder, PEAKS + script, PLACEHOLDERS | own)
    tuned = {winner["task"].partition(".")[0] for winner in fleet.json("winners")}
    assert tuned == {"norms", "gemm", "rms_norm", "transpose"}


@pytest.mark.slow
def test_the_decorators_example_is_captured_and_tuned(fleet, folder):
    follow(fleet, folder, "triton")
    assert [winner["shape"]["x_0"] for winner in fleet.json("winners")] == [300, 1000]


@pytest.mark.slow
def test_the_manuals_workload_is_tuned_from_the_command_line_and_from_python(fleet, folder):
    run(fleet, folder, PEAKS)
    follow(fleet, folder, "workloads", "csv")
    run(fleet, folder, fleet_lines("workloads")[0])
    assert len(fleet.json("winners")) == 3
    follow(fleet, folder, "workloads", "python")


@pytest.mark.slow
def test_the_manuals_strategy_tunes_a_kernel(fleet, folder):
    (strategy,) = (text for _, _, text in blocks("strategies", "python"))
    call = blocks("python")[0][2].replace("expected=", "strategy=Largest, expected=")
    (folder / "example.py").write_text(ADMITTING + strategy + call)
    fleet.shell(f"'{sys.executable}' example.py", folder)
    assert any("largest" in trial["strategy"].lower() for trial in fleet.json("trials"))


def fleet_lines(page):
    return re.findall(r"^fleet .*", "".join(text for _, _, text in blocks(page, "sh")), re.M)


@pytest.mark.parametrize("page", [page for page in PAGES if fleet_lines(page)])
def test_every_command_is_one_that_fleet_takes(page):
    assert all(map(parse, fleet_lines(page)))


@pytest.mark.slow
def test_the_task_and_the_ban_of_the_manual_work(fleet, folder):
    shutil.copytree(SCALE, folder, dirs_exist_ok=True)
    (folder / "task.toml").write_text(blocks("tasks", "toml")[0][2])
    (folder / "reference.py").write_text(blocks("tasks", "python")[0][2])
    assert fleet.json("check", folder, "--timing", "admit")[0]["status"] == "ok"
    (folder / "bans.toml").write_text(blocks("bans", "toml")[0][2])
    fleet("submit", "gemm")
    assert len(fleet.json("bans", "apply", folder / "bans.toml")) == 1


@pytest.mark.parametrize(
    "page", ["tasks", "families", "strategies", "devices", "backends", "workloads", "triton"]
)
def test_each_part_of_a_task_has_keys_that_a_task_takes(page):
    whole = tomllib.loads(blocks("tasks", "toml")[0][2])
    parts = [tomllib.loads(text) for _, _, text in blocks(page, "toml")]
    specs = [parse_spec(whole | part, page) for part in parts if "project" not in part]
    assert specs


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+)\.md", PAGES["README"].read_text())
    assert set(linked) == set(PAGES) - {"README"}


def test_the_page_of_commands_names_them_all():
    named = re.findall(r"`(\w+)`", PAGES["commands"].read_text())
    assert {path[0] for path in COMMANDS if path} <= set(named)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        file = PAGES[page].parent / target if target else PAGES[page]
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
