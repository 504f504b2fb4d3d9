import asyncio
from contextlib import closing

import pytest

from fleet.field import open_field
from tests.support import DOUBLE, blocks_at, write_task
from tui.app import Dashboard


def screen_text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def shows(app, *texts):
    for _ in range(1800):
        if all(text in screen_text(app) for text in texts):
            return
        await asyncio.sleep(0.05)
    pytest.fail(f"never shown: {texts}\n{screen_text(app)}")


@pytest.mark.parametrize("size", [(80, 24), (200, 60)])
def test_the_dashboard_follows_a_search_live(fleet, server, tmp_path, size):
    body = f"burn(MODE == 1 ? 0.01 : 8); {blocks_at(2, tmp_path)} {DOUBLE}"
    folder = write_task(tmp_path / "t", body, name="g[m=6]", tables="[limits]\nrun = 600")

    async def watch(app):
        async with app.run_test(size=size) as pilot:
            await shows(app, "fleet agent --box NAME", "fleet submit gemm")
            fleet.start("submit", folder, "--strategy", "exhaustive", FLEET_URL=server.url)
            fleet.start("agent", "--box", "x[/foo]", FLEET_URL=server.url)
            await shows(app, "x[/foo]", "g[m=6]", "searching", "2/3", "MODE=2     ●", "100% (1)")
            (tmp_path / "block").unlink()
            await shows(app, "3/3", "done", "faster", "idle")
            server.kill()
            await shows(app, "s old: cannot reach the field", "x[/foo]")
            server.start()
            while "cannot reach" in screen_text(app):
                await asyncio.sleep(0.05)
            await pilot.press("q")
            assert app.return_code == 0

    with closing(open_field(server.url)) as field:
        asyncio.run(watch(Dashboard(field)))
