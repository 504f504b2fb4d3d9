"""Makes `dashboard.svg` from a real run of the demo."""

import asyncio
import re
from pathlib import Path

from fleet.demo import running_demo
from fleet.survey import Survey
from fleet.tasks import Terms
from tui.app import Dashboard
from tuner.task.file import load_task

AT_TRIAL = 70
SIZE = 112, 27


async def main() -> None:
    with running_demo(load_task("gemm"), Terms(100)) as demo:
        survey, app = Survey(demo.field), Dashboard(demo.field)
        async with app.run_test(size=SIZE):
            while not demo.is_over() and all(
                s.tried < AT_TRIAL for s in survey.tasks()[0].searches
            ):
                await asyncio.sleep(1)
            picture = app.export_screenshot(title="fleet tui")
    # The picture must not fetch a font.
    picture = re.sub(r"@font-face \{.*?\}", "", picture, flags=re.S)
    picture = picture.replace("Fira Code", '"DejaVu Sans Mono", Menlo, Consolas')
    picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
    Path(__file__).with_name("dashboard.svg").write_text(picture)


asyncio.run(main())
