"""Makes the pictures in `pictures/` from a real run: a replay of each recording, and this CPU."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.harness import FLEET, Server, environment, private_home
from fleet.field import open_field
from fleet.terminal.options import DashboardOptions
from tui.app import Dashboard

SIZE = 170, 46
SEARCH_S = 45
SPEED = 6


def save(app: Dashboard, name: str) -> None:
    picture = app.export_screenshot(title="fleet tui", simplify=True)
    picture = re.sub(r"@font-face \{.*?\}", "", picture, flags=re.S)  # It must fetch no font.
    picture = picture.replace("Fira Code", '"DejaVu Sans Mono", Menlo, Consolas')
    picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
    lines = (line.rstrip() for line in picture.splitlines())
    (Path(__file__).with_name("pictures") / f"{name}.svg").write_text("\n".join(lines) + "\n")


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
    if len(sys.argv) != 2:
        sys.exit("Name a folder of one kernel's recordings.")
    main(Path(sys.argv[1]))
