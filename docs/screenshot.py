"""Makes the pictures in `pictures/` from real runs.

The workload is the demo's. The others need recordings, which are replayed beside this CPU.
"""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.harness import FLEET, Server, environment, private_home
from fleet.control.tasks import Terms
from fleet.field import open_field
from fleet.ops.demo import TOTAL, WORKLOAD, running_demo
from fleet.terminal.options import DEFAULT_BUDGET, DashboardOptions
from tui.app import Dashboard
from tuner.task.file import load_tasks

SIZE = 170, 46
DEMO_SIZE = 150, 32
DEMO_SHARE = 0.8
SEARCH_S = 45
SPEED = 6


def save(app: Dashboard, name: str) -> None:
    picture = app.export_screenshot(title="fleet tui", simplify=True)
    picture = re.sub(r"@font-face \{.*?\}", "", picture, flags=re.S)  # It must fetch no font.
    picture = picture.replace("Fira Code", '"DejaVu Sans Mono", Menlo, Consolas')
    picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
    lines = (line.rstrip() for line in picture.splitlines())
    (Path(__file__).with_name("pictures") / f"{name}.svg").write_text("\n".join(lines) + "\n")


async def watch_demo() -> None:
    """Saves the workload when most of its trials are done, and every agent is searching."""
    (task,) = load_tasks(["gemm"], WORKLOAD, timing={"contended": "admit"})
    with running_demo(task, Terms(DEFAULT_BUDGET, total=TOTAL)) as demo:
        app = Dashboard(demo.field, DashboardOptions("workload"))
        async with app.run_test(size=DEMO_SIZE):
            while not demo.is_over():
                await asyncio.sleep(0.5)
                frame = app.state.frame
                is_late = frame and frame.totals.tried >= DEMO_SHARE * TOTAL
                if is_late and all(box.state == "searching" for box in frame.boxes):
                    return save(app, "workload")
    sys.exit("The demo ended before it could be pictured.")


async def watch(url: str) -> None:
    with closing(open_field(url)) as field:
        async with (app := Dashboard(field, DashboardOptions())).run_test(size=SIZE) as pilot:
            await asyncio.sleep(SEARCH_S)
            for name, keys in [
                ("field", "2"),
                ("ban", "Glllb"),
                ("", ["enter"]),
                ("winners", "3"),
                ("trials", "4"),
                ("fleet", "1"),
            ]:
                await pilot.press(*keys)
                await asyncio.sleep(3)
                if name:
                    save(app, name)


def main(folder: Path) -> None:
    with private_home() as home, closing(Server(home / "server")) as server, ExitStack() as stack:
        os.environ.update(environment(home, server.url), FLEET_AUTHOR="you")
        subprocess.run(
            [*FLEET, "submit", "gemm", "--budget", "300", "--timing", "admit"], check=True
        )
        boxes = {"cpu": ["--device", "cpu:0"]} | {
            file.name.partition(".")[0].lower(): [
                "--replay",
                str(file),
                "--speed",
                str(SPEED),
                "--budget",
                "1000",
            ]
            for file in sorted(folder.glob("*.json*"))
        }
        for box, options in boxes.items():
            agent = subprocess.Popen(
                [*FLEET, "agent", "--box", box, *options], stderr=subprocess.DEVNULL
            )
            stack.enter_context(agent)
            stack.callback(agent.terminate)
        asyncio.run(watch(server.url))


if __name__ == "__main__":
    asyncio.run(watch_demo())
    for each in sys.argv[1:]:
        main(Path(each))
