"""What other people do on a forge. `GitHubMock` and `RealGitea` have the same methods, so one test runs on both."""

import subprocess

BOT, MAINTAINER, OUTSIDER = "robot", "maintainer", "outsider"
"""The token is the first one's, who may write. The second owns the repository."""


class World:
    def __init__(self, folder, own_remote):
        self._clone, self.own_remote = folder / "other-clone", own_remote
        self._clone.mkdir()
        self.git("init", "-q")
        self.git("remote", "add", "origin", own_remote)

    def git(self, *arguments):
        """In the maintainer's own clone."""
        command = ["git", "-c", "user.name=Maintainer", "-c", "user.email=m@example.com", *map(str, arguments)]
        return subprocess.check_output(command, cwd=self._clone, text=True, stderr=subprocess.PIPE).strip()

    def has_begun(self):
        """Wait until the forge has taken in the first push."""

    def push(self, branch, name, text, start=None):
        """One commit on top of a remote branch."""
        self.git("fetch", "-q", "origin")
        self.git("checkout", "-qB", "work", f"origin/{start or branch}")
        (path := self._clone / name).parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
        self.git("add", name)
        self.git("commit", "-qm", f"Write {name}")
        self.git("push", "-q", "origin", f"HEAD:refs/heads/{branch}")
        return self.git("rev-parse", "HEAD")

    def fetched(self, *arguments):
        self.git("fetch", "-q", "origin")
        return self.git(*arguments)
