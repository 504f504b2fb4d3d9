import json
import os
import subprocess
import sys
import zipfile

from tests.support import QUICK_FLAGS, ROOT


def test_the_wheel_tunes_gemm_away_from_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")

    assert (site / "tuner" / "py.typed").is_file()

    def python(*words):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *words], cwd=tmp_path, env=environment)

    found = python(
        "-c", "import fleet.ops.server as s, tuner; print(s.config_file(), tuner.__file__)"
    )
    assert found.decode().count(str(site)) == 2
    report = json.loads(python("-m", "fleet", "tune", "gemm", "--budget=2", "--json", *QUICK_FLAGS))
    assert report["winners"][0]["gflops"] > 0
