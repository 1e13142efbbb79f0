"""The guard that keeps a real CLI away from real accounts."""

from types import SimpleNamespace

import psutil
import pytest

from tests.clis.fixtures import isolation_problem


def test_a_way_out_is_refused(monkeypatch):
    links = {"lo": SimpleNamespace(flags="up,loopback,running"), "eth0": SimpleNamespace(flags="up,broadcast")}
    monkeypatch.setattr(psutil, "net_if_stats", lambda: links)
    assert "eth0" in isolation_problem()


@pytest.mark.clis
def test_an_inherited_key_is_refused(isolated, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    assert "ANTHROPIC_API_KEY" in isolation_problem()
