"""A cached kernel is loaded only for what it was compiled for, and no fault of the cache costs the answer."""

import importlib
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from numba.core import config

from milpverify import compiling, folders, kernel_cache
from milpverify.cli import COMPILING
from milpverify.workers.execute import execute
from tests import toy_jobs
from tests.workers.test_cluster import cluster  # noqa: F401

ROOT = Path(__file__).resolve().parents[1]

# The kernel reaches `rate` through two other modules, in other folders and by each form of import.
TOY = {
    "__init__.py": "",
    "tuning.py": "import os\n\nrate = 2\nWIDTH = int(os.environ.get('TOY_WIDTH', 16))\n",
    "unrelated.py": "",
    "parts/__init__.py": "",
    "parts/steps.py": (
        "from milpverify.jit import inner\nfrom .. import (\n    tuning,\n)\n"
        "@inner\ndef step(x):\n    return x * tuning.rate + tuning.WIDTH\n"
    ),
    "loops/__init__.py": "",
    "loops/main.py": (
        "from milpverify.jit import kernel\nfrom toy.parts.steps import step\n"
        "@kernel\ndef run(x):\n    return step(x)\n"
    ),
}

posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no owner's permission bits")


class Toy:
    def __init__(self, root):
        self.package, self.home, self.tmp = root / "toy", root / "home", root / "tmp"
        self.beside = self.package / "loops" / "__pycache__"
        for name, source in TOY.items():
            (self.package / name).parent.mkdir(parents=True, exist_ok=True)
            (self.package / name).write_text(source)

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]
        kernel_cache._scan.cache_clear()

    def kernel(self):
        """The kernel as a new process would find it."""
        self.forget()
        importlib.import_module("toy.unrelated")
        return importlib.import_module("toy.loops.main").run

    def run(self, x=1):
        """The kernel's answer, and whether it had to be compiled."""
        compiled = []
        with compiling.listening(lambda: compiled.append(True)):
            return self.kernel()(x), bool(compiled)

    def edit(self, name, old, new):
        (self.package / name).write_text(TOY[name].replace(old, new))


@pytest.fixture
def toy(tmp_path, monkeypatch):
    toy = Toy(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("NUMBA_CACHE_DIR", "")
    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.setattr(kernel_cache, "own_folders", lambda: [toy.home / "cache", toy.tmp / "cache"])
    yield toy
    toy.forget()


def test_a_kernel_is_compiled_once_for_each_type(toy):
    assert [toy.run(), toy.run(0.5), toy.run(), toy.run(0.5)] == [
        (18, True),
        (17.0, True),
        (18, False),
        (17.0, False),
    ]


def test_only_modules_that_a_kernel_can_use_are_in_its_key(toy):
    toy.run()
    toy.edit("unrelated.py", "", "CHANGED = 1")
    assert toy.run() == (18, False)
    toy.edit("tuning.py", "rate = 2", "rate = 3")
    assert toy.run() == (19, True)
    toy.edit("parts/steps.py", "+ tuning", "- tuning")
    assert toy.run() == (-13, True)


def test_a_constant_that_depends_on_the_machine_is_in_the_key(toy, monkeypatch):
    toy.run()
    monkeypatch.setenv("TOY_WIDTH", "32")
    assert toy.run() == (34, True)
    monkeypatch.delenv("TOY_WIDTH")
    assert toy.run() == (18, False)


def test_a_source_that_changes_under_a_running_process_does_not_spoil_the_cache(toy):
    old = toy.kernel()
    toy.edit("tuning.py", "rate = 2", "rate = 3")
    assert old(1) == 18
    assert toy.run() == (19, True)


def test_the_real_kernels_are_keyed_by_vector_width_and_cpu(monkeypatch):
    from milpverify.bounding import lanes, sweeps

    def file_name(cpu="generic", features=""):
        codegen = SimpleNamespace(magic_tuple=lambda: ("x86_64", cpu, features))
        return sweeps.propagate._cache._file_name((), codegen)

    names = [file_name(), file_name(cpu="znver4"), file_name(features="+avx2")]
    monkeypatch.setattr(lanes, "LANES", 2 * lanes.LANES)
    assert len({*names, file_name()}) == 4
    watched = [module for module, _ in sweeps.propagate._cache._sources]
    assert not [module for module in watched if module.startswith(("milpverify.cli", "milpverify.formats"))]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-100], lambda data: data[:600] + bytes(64) + data[664:][::-1]],
    ids=["empty", "cut", "garbled"],
)
def test_a_damaged_file_is_replaced(toy, damage):
    toy.run()
    (file,) = toy.beside.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [toy.run(), toy.run()] == [(18, True), (18, False)]


def test_folders_that_cannot_be_made_are_passed_over(toy):
    # A file in a folder's place stops root too, which permissions do not.
    toy.beside.touch()
    toy.home.touch()
    assert [toy.run(), toy.run()] == [(18, True), (18, False)]
    assert len(list((toy.tmp / "cache").iterdir())) == 1


def test_with_no_folder_at_all_every_run_compiles(toy):
    for place in (toy.beside, toy.home, toy.tmp):
        place.touch()
    assert [toy.run(), toy.run()] == [(18, True), (18, True)]


def test_a_full_folder_is_passed_over_and_left_clean(toy, monkeypatch):
    write = Path.write_bytes

    def fill(path, data):
        if toy.beside in path.parents:
            write(path, data[:100])
            raise OSError(28, "No space left on device")
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", fill)
    assert [toy.run(), toy.run()] == [(18, True), (18, False)]
    assert not list(toy.beside.iterdir())


@posix
@pytest.mark.parametrize("fault", ["open folder", "open file", "link", "other owner"])
def test_a_fallback_that_another_user_could_have_filled_is_not_read(toy, fault, monkeypatch):
    toy.beside.touch()
    toy.home.touch()
    toy.run()
    folder = toy.tmp / "cache"
    (file,) = folder.iterdir()
    if fault == "open folder":
        folder.chmod(0o777)
    elif fault == "open file":
        file.chmod(0o666)
    elif fault == "link":
        folder.symlink_to(folder.rename(toy.tmp / "elsewhere"))
    else:
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert toy.run() == (18, True)


@posix
def test_without_a_home_the_caches_go_to_a_private_temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    environment = {"HOME": str(tmp_path / "file" / "home"), "TMPDIR": str(tmp_path)}
    monkeypatch.setattr(os, "environ", environment)
    folders.house_matplotlib()
    folder = tmp_path / f"milpverify-{os.geteuid()}"
    assert environment["MPLCONFIGDIR"] == str(folder / "matplotlib")
    assert folder.stat().st_mode & 0o777 == 0o700


NOTICE = """
import sys
from milpverify import cli
from milpverify.cli import inspect
from milpverify.workers.execute import execute

class Job:
    prepare = lambda self: None
    timeout = key = lambda self, task: 60

    def solve(self, task, settings):
        from toy.loops.main import run
        return run(task)

def solve(args=None):
    from notice import Job
    print(*execute(Job(), [1, 0.5], workers=2))
    return 0

if __name__ == "__main__":
    inspect.run = solve
    sys.exit(cli.main(sys.argv[1:]) if sys.argv[1:] else solve())
"""


def test_only_the_command_line_tells_of_compiling_and_only_once(toy, tmp_path):
    (tmp_path / "notice.py").write_text(NOTICE)

    def errors(cache, *words):
        environment = os.environ | {"PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": str(tmp_path / cache)}
        command = [sys.executable, "notice.py", *words]
        ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert (ran.returncode, ran.stdout) == (0, "18 17.0\n"), ran.stderr
        return ran.stderr

    assert errors("first", "inspect", "any.onnx") == f"milpverify: {COMPILING}\n"
    assert errors("first", "inspect", "any.onnx") == ""
    assert errors("second") == ""


class Compiling(toy_jobs.Toy):
    def _compile(self, argument, settings):
        compiling.announce()
        toy_jobs.wait_until(Path(argument).exists)


def test_the_news_of_compiling_comes_back_from_a_cluster(cluster, tmp_path):  # noqa: F811
    heard = tmp_path / "heard"
    with compiling.listening(heard.touch):
        (result,) = execute(Compiling(), [(0, "compile", str(heard))], scheduler=cluster.address)
    assert heard.exists() and result["status"] == "optimal"
