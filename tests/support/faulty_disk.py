"""Drives the file layer of faulty_disk.cc."""

import contextlib
import functools
import os
import shutil

from harness import BUILD


class FaultyDisk:
    def __init__(self, site):
        self.state = site.folder / "state"
        self.shadow = site.folder / "shadow"
        self.state.mkdir()
        self.shadow.mkdir()

    def environment(self, kill_at=None):
        return os.environ | {
            "LD_PRELOAD": str(BUILD / "libfaulty_disk.so"),
            "ASAN_OPTIONS": "verify_asan_link_order=0:" + os.environ.get("ASAN_OPTIONS", ""),
            "FAULTY_DISK": str(self.shadow),
            "FAULTY_DISK_KILL_AT": str(kill_at or -1),
        }

    @contextlib.contextmanager
    def failing(self, how, ending=""):
        """`how` is "full", "sync-fails" or "hangs"; or "sync-of" or "stat-of", with an ending."""
        (self.shadow / how).write_text(ending)
        yield
        (self.shadow / how).unlink()

    def cut_power(self, random, luck):
        """Forgets all data that was not synced. Such a change to folders stays by `luck`.

        Luck goes by file and not by name, since a rename is atomic, even between two folders.
        """
        tree = self._surviving(self.state, functools.cache(lambda _: random.random() < luck))
        for folder in (self.state, self.shadow):
            shutil.rmtree(folder)
        self.shadow.mkdir()
        self._write(self.state, tree)

    @staticmethod
    def _id(path, is_folder):
        return f"folder-{path.parent.name}-{path.name}" if is_folder else str(path.stat().st_ino)

    def _read(self, name):
        return (self.shadow / name).read_bytes() if (self.shadow / name).exists() else b""

    def _surviving(self, folder, is_lucky):
        lines = self._read(f"list-{self._id(folder, True)}").decode().splitlines()
        synced = {name: id_ for id_, name in (line.split("\t") for line in lines)}
        now = {path.name: self._id(path, path.is_dir()) for path in folder.glob("*")}
        tree = {}
        for name, newest in sorted((synced | now).items()):
            if id_ := (now if is_lucky(newest) else synced).get(name):
                is_folder = id_.startswith("folder-")
                tree[name] = (
                    self._surviving(folder / name, is_lucky)
                    if is_folder
                    else self._read(f"data-{id_}")
                )
        return tree

    def _write(self, folder, tree):
        folder.mkdir()
        listing = ""
        for name, contents in tree.items():
            path = folder / name
            if isinstance(contents, dict):
                self._write(path, contents)
            else:
                path.write_bytes(contents)
                (self.shadow / f"data-{self._id(path, False)}").write_bytes(contents)
                os.link(path, self.shadow / f"pin-{self._id(path, False)}")
            listing += f"{self._id(path, path.is_dir())}\t{name}\n"
        (self.shadow / f"list-{self._id(folder, True)}").write_text(listing)
