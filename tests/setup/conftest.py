import os

import pytest


@pytest.fixture
def user(tmp_path, monkeypatch):
    """A home folder with no login, and no variable that names one."""
    prefixes = ("ANTHROPIC_", "CLAUDE", "CODEX_", "OPENAI_", "GEMINI_", "GOOGLE_", "OPENCODE_", "AWS_", "XDG_")
    for name in list(os.environ):
        if name.startswith(prefixes) or name.upper().endswith(("_API_KEY", "_PROXY")):
            monkeypatch.delenv(name)
    (home := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(home))
    return home


@pytest.fixture
def stand_in(user, monkeypatch):
    """Gives a function that puts a script first on the PATH."""
    (folder := user / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def install(name, script, interpreter="/bin/sh"):
        (path := folder / name).write_text(f"#!{interpreter}\n{script}\n")
        path.chmod(0o755)
        return path

    return install
