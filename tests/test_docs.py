"""Every ```sh and ```python block of a page runs, in order, in a scratch copy of the examples."""

import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import milpverify
from milpverify.api.options import CertifyOptions
from milpverify.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COPIED = ("examples", "encodings", "experiments", "vnncomp")
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SETUP = re.compile(
    r"(python3? -m )?(pip|venv|pytest|ruff|mypy)\b|(\./)?\.ci/run"
    r"|git clone|cd milpverify|(\.|source) \S+activate"
)


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def statuses(command):
    """These two report what they find with exit status 1."""
    return (0, 1) if "--fail-on" in command or "crosscheck" in command else (0,)


def is_plain(line):
    """Whether the line is one milpverify command that needs no shell."""
    unquoted = re.sub(r"'[^']*'|\"[^\"$`]*\"|\s#.*", "", line)
    return line.startswith("milpverify ") and not re.search(r"[|&;<>$`*?(){}\"']", unquoted)


def run_shell(text):
    lines = [line for line in text.replace("\\\n", " ").splitlines() if not SETUP.match(line)]
    if all(is_plain(line) or not line.strip() or line.startswith("#") for line in lines):
        for line in filter(is_plain, lines):
            try:
                status = main(shlex.split(line, comments=True)[1:])
            except SystemExit as ending:
                status = ending.code
            assert status in statuses(line), line
        return
    script = "\n".join(['milpverify() { python -m milpverify "$@"; }', *lines])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    ran = subprocess.run(["bash", "-ec", script], env=os.environ | {"PATH": path}, timeout=600)
    assert ran.returncode in statuses(text), text


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, capfd):
    for name in COPIED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, text in blocks(page):
        if language == "sh":
            run_shell(text)
        else:
            exec(compile(text, page.name, "exec"), names)
    assert "worker lost" not in capfd.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_option_is_documented(capsys):
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    for command in COMMANDS.keys() - {"supports"}:  # the VNN-LIB standard defines its options
        with pytest.raises(SystemExit):
            main([command, "--help"])
        options = set(re.findall(r"^  (--[\w-]+)", capsys.readouterr().out, re.MULTILINE))
        assert f"`{command}" in manual
        assert [option for option in options if option not in manual] == [], command
    python = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    assert [name for name in CertifyOptions.__annotations__ if f"`{name}`" not in python] == []


# Paths that the documentation of a release has shown stay importable, even if a page stops showing them.
RELEASED_PATHS = [
    "milpverify.runs.report.write_report",
    "milpverify.contours.conventions.Tracing",
    "milpverify.contours.extraction.extract_contour",
]


def test_every_documented_import_path_works():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    imported = re.findall(r"^from (milpverify\S*) import (\w+)", manual, re.MULTILINE)
    dotted = re.findall(r"(?<![\w/.])milpverify(?:\.\w+)+", manual)
    for path in {*RELEASED_PATHS, *dotted, *map(".".join, imported)}:
        assert pkgutil.resolve_name(path) is not None, path
    for path in RELEASED_PATHS:
        assert pkgutil.resolve_name(path) is getattr(milpverify, path.rpartition(".")[2])
