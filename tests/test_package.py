import importlib
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import support

ROOT = Path(__file__).parent.parent
FOLDERS = ("cli", "nn", "session", "reports", "profiles", "ops")


def test_the_wheel_holds_every_source_file_and_builds_a_kernel(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in FOLDERS:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(path, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True, cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info" not in name}
        wheel.extractall(site)
    files = [
        ROOT / "ops/gemm/cost/constants.json",
        *ROOT.glob("*.py"),
        *(path for name in FOLDERS for path in (ROOT / name).rglob("*.py")),
    ]
    assert packed == {f"tileprof/{path.relative_to(ROOT)}" for path in [*files, ROOT / "py.typed"]}

    command = ["-m", "tileprof", "transpose", "--mode=build", f"--cache-dir={tmp_path / 'cache'}"]
    done = subprocess.run(
        [sys.executable, *command],
        cwd=site,
        env={**os.environ, "PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "built" in done.stdout) == (0, True), done.stderr


def test_no_source_folder_has_more_than_15_modules():
    folders = (path.parent for name in FOLDERS for path in (ROOT / name).rglob("__init__.py"))
    assert [x for x in folders if len([*x.glob("*.py")]) - 1 > 15] == []


def test_the_tests_of_the_gpu_can_be_imported(monkeypatch):
    accepted, loaded = support.accepted, {*sys.modules}
    monkeypatch.setattr(support, "accepted", lambda draw, count, seed: accepted(draw, 1, seed))
    names = [path.stem for path in (ROOT / "tests" / "gpu").glob("test_*.py")]
    try:
        assert {importlib.import_module(name).pytestmark.name for name in names} == {"gpu"}
    finally:  # They hold too few cases.
        for name in {"gpu_cases", *names} - loaded:
            sys.modules.pop(name, None)
