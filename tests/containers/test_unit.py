"""The systemd unit, which no service manager runs here."""

import configparser

from harness import ROOT


def test_systemd_leaves_the_commands_to_the_server():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(ROOT / "cmake/fedpress@.service")
    # By default a stop signals every process, and one that runs out of memory stops them all.
    assert unit["Service"].get("KillMode") == "mixed"
    assert unit["Service"].get("OOMPolicy") == "continue"
