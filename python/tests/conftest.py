"""Fixtures of the package's tests. They run the binary that `RECALLMON_BINARY` names, by default the debug build."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from daemon_process import DaemonProcess

PACKAGE_ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(autouse=True)
def set_environment(monkeypatch: pytest.MonkeyPatch) -> None:
    binary = os.environ.get("RECALLMON_BINARY", PACKAGE_ROOT.parent / "target/debug/recallmon")
    monkeypatch.setenv("RECALLMON_BINARY", str(Path(binary).resolve()))
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE_ROOT))
    for name in ("URL", "READ_TOKEN", "WRITE_TOKEN", "LOGGER_TOKEN", "WEBHOOK_URL"):
        monkeypatch.delenv(f"RECALLMON_{name}", raising=False)


@pytest.fixture
def stopped_daemon(tmp_path: Path) -> Iterator[DaemonProcess]:
    daemon = DaemonProcess(tmp_path)
    yield daemon
    daemon.kill()


@pytest.fixture
def daemon(stopped_daemon: DaemonProcess) -> DaemonProcess:
    stopped_daemon.start()
    return stopped_daemon
