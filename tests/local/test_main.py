import subprocess
import sys

import pytest

from shoal_cli.main import COMMANDS, main


def shoal(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-X", "importtime", "-m", "shoal_cli", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_and_version_import_nothing_heavy(option: str) -> None:
    done = shoal(option)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "shoal_cli.main" in imported
    assert not imported & {"typer", "pydantic", "rich", "httpx"}


def test_a_misspelt_command_gets_the_nearest() -> None:
    done = shoal("stauts")
    assert done.returncode == 2
    assert "did you mean 'status'?" in done.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_listed_command_exists(
    name: str, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setattr(sys, "argv", ["shoal", name, "--help"])
    with pytest.raises(SystemExit) as exit_:
        main()
    assert exit_.value.code == 0
    assert f"shoal {name}" in capsys.readouterr().out
