import functools
import subprocess
from contextlib import ExitStack

import devices
import pytest
from door import Door


@pytest.fixture(scope="session")
def device_named(tmp_path_factory):
    with ExitStack() as cleanup:

        @functools.cache
        def make(name):
            folder = tmp_path_factory.mktemp(name)
            if name == "chromium":
                return devices.Chromium(folder, cleanup)
            if name == "jvm":
                return devices.Jvm(folder)
            if name == "node":
                return devices.Node(folder)
            if name.startswith("windows"):  # Its server stays for a moment after each program.
                cleanup.callback(
                    subprocess.run, ["/usr/lib/wine/wineserver", "-k"], env=devices.WINE
                )
            return devices.Native(name, folder)

        yield make


@pytest.fixture
def device(device_named, name):
    return device_named(name)


@pytest.fixture
def open_door(site):
    """Any page may call it."""
    with ExitStack() as cleanup:
        yield lambda *model, **tables: Door(
            site, cleanup, *model, https={"origins": ["*"]}, **tables
        ).serve()
