"""Folders for caches, on machines where the installation and the home folder may not be writable."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path


def own_folders() -> list[Path]:
    """The places where this user may keep a cache, best first. They need not exist, or be safe."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folders = [Path(home, "milpverify")] if os.path.isabs(home) else []
    if sys.platform != "win32":
        # A container with a read-only root often has nothing writable but /dev/shm.
        roots = os.environ.get("TMPDIR") or "/tmp", "/dev/shm"
        folders += [Path(root, f"milpverify-{os.geteuid()}") for root in roots]
    return folders


def is_private(status: os.stat_result) -> bool:
    """Whether a file or folder is this user's, and nobody else may write to it."""
    if sys.platform == "win32":
        return True
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid == os.geteuid() and not shared and not stat.S_ISLNK(status.st_mode)


def make_private(folder: Path) -> None:
    """Create a folder for this user alone. Raises OSError if that fails, or another user got there first."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not is_private(folder.lstat()):
        raise PermissionError(f"others may write to {folder}")


def house_matplotlib() -> None:
    """Without a home folder, matplotlib warns and lists the fonts on every run, so give it one of ours."""
    if "MPLCONFIGDIR" in os.environ or os.access(os.path.expanduser("~"), os.W_OK):
        return
    for folder in own_folders():
        with suppress(OSError):
            make_private(folder)
            if os.access(folder, os.W_OK):
                os.environ["MPLCONFIGDIR"] = str(folder / "matplotlib")
                return
