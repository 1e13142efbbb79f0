"""What a poll of GitHub costs, against the mock."""

import contextlib
import os
from unittest import mock

from tests.benchmarks.figures import Figure, median_ms
from tests.forges.github_mock import GitHubMock
from tests.forges.linked import Linked
from tests.forges.world import OUTSIDER
from tests.team import Team

PULLS = 50


def run(scratch, options):
    with (
        contextlib.closing(GitHubMock(scratch)) as world,
        mock.patch.dict(os.environ, FORGE=world.token),
        Team(scratch, patience=300) as team,
        Linked(team, world).closing() as linked,
    ):
        goals = [linked.add(f"Add {number}", f"echo > {number}.txt") for number in range(PULLS)]
        team.up()
        linked.hive.goal_wait(goals, team.patience)
        linked.hive.down()
        linked.configure(label="hive", pull_requests=True)
        linked.poll()
        assert len(world.pulls()) == PULLS
        for pull in world.pulls():
            world.job(pull["head"]["sha"], "unit", "success")
            world.review(pull["number"], OUTSIDER, "changes", "No")
        for name, target in [("the first poll after a start", None), ("a poll with nothing new", 5)]:
            counted, asked = world.counted, len(world.requests)
            elapsed = median_ms(linked.is_quiet, 1)
            yield Figure(f"{name}: counted requests", world.counted - counted, "", target=target)
        yield Figure("the same: all requests", len(world.requests) - asked, "")
        yield Figure("the same: time", elapsed, "ms")
