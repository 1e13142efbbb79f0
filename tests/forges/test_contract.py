"""What every forge must do, through the protocol alone."""

import contextlib
import time

import pytest

from hive_harness.forges import Comment, ForgeError, NotFoundError, UnavailableError, load_forge
from tests.forges.linked import on
from tests.forges.real_gitea import free_port
from tests.forges.world import BOT, MAINTAINER, OUTSIDER

on_github = on("mock", "validated")


def connect(world, token=None, url=None):
    repository = world.remote.removeprefix(f"{world.url}/").removesuffix(".git")
    return contextlib.closing(load_forge(world.forge)(url or world.url, repository, token or world.token))


@pytest.fixture
def forge(world):
    world.git("commit", "-qm", "Begin", "--allow-empty")
    world.git("push", "-q", "origin", "HEAD:refs/heads/trunk")
    world.has_begun()
    with connect(world) as found:
        yield found


def pull_from(world, forge, branch="hive/goals/a"):
    world.push(branch, "b.txt", "1\n2\n", start="trunk")
    return forge.open_pull(branch, "trunk", "Add b", "Text")


def test_labelled_issues_come_whole_over_pages_and_without_pull_requests(world, forge):
    world.label(pull_from(world, forge).number)
    world.issue(MAINTAINER, "Not labelled")
    numbers = [world.issue(MAINTAINER, f"Issue {n}") for n in range(23 if world.forge == "gitea" else 105)]
    for number in numbers:
        world.label(number)
    world.shut(numbers.pop(0))
    assert [issue.number for issue in forge.labelled_issues("hive")] == numbers
    assert forge.labelled_issues("no such label") == []
    with pytest.raises(ForgeError, match="is a pull request"):
        forge.issue(1)
    with pytest.raises(NotFoundError):
        forge.issue(999)


def test_write_access_is_asked_of_the_forge(forge):
    assert [forge.can_write(name) for name in (MAINTAINER, BOT, OUTSIDER, "nobody[bot]")] == [True, True, False, False]


@pytest.mark.parametrize("edit", [{"body": "Something else"}, {"title": "Another"}])
def test_an_edit_after_the_label_is_told_from_a_comment(world, forge, edit):
    number = world.issue(OUTSIDER, "A wish", "Please")
    assert forge.labelling(forge.issue(number), "hive") is None
    world.label(number)
    found = forge.labelling(forge.issue(number), "HIVE")
    world.comment(number, OUTSIDER, "Any news?")
    assert (found.author, forge.was_edited_since(forge.issue(number), found.at)) == (MAINTAINER, False)
    world.edit(number, OUTSIDER, **edit)
    assert forge.was_edited_since(forge.issue(number), found.at)
    assert not forge.was_edited_since(forge.issue(number), time.time() + 5)


@pytest.mark.parametrize(("end", "state"), [("merge", "merged"), ("shut", "closed")])
def test_a_pull_request_from_opening_to_its_end(world, forge, end, state):
    pull = pull_from(world, forge)
    assert (pull.state, pull.author, pull.head, pull.merge_commit) == (
        "open",
        BOT,
        world.git("rev-parse", "HEAD"),
        None,
    )
    forge.set_body(pull.number, "Später")
    forge.add_comment(pull.number, "Done")
    assert forge.open_pulls() == forge.pulls_from(pull.branch) == [pull._replace(body="Später")]
    assert (forge.comments(pull.number), forge.pulls_from("other")) == ([Comment(BOT, "Done")], [])
    getattr(world, end)(pull.number)
    [ended] = forge.pulls_from(pull.branch)
    assert (forge.open_pulls(), ended.state, forge.pull(pull.number)) == ([], state, ended)
    assert ended.merge_commit == (forge.tip_of("trunk") if state == "merged" else None)


def test_reviews_have_their_files_and_lines(world, forge):
    number = pull_from(world, forge).number
    world.review(number, MAINTAINER, "changes", "Not yet", [("b.txt", 2, "Why 2?")])
    world.review(number, OUTSIDER, "comment", "Nice")
    first, second = forge.reviews(number)
    assert (first[1:], second[1:]) == ((MAINTAINER, "changes", "Not yet"), (OUTSIDER, "comment", "Nice"))
    assert forge.review_comments(number, first) == [Comment(MAINTAINER, "Why 2?", "b.txt", 2)]


def test_ci_gives_the_newest_result_of_each_check(world, forge):
    head = pull_from(world, forge).head
    assert forge.ci_results(head) == []
    for name, state in [("unit", "pending"), ("unit", "failure"), ("lint", "success"), ("docs", "pending")]:
        world.status(head, name, state, f"It is {state}")
    found = sorted(forge.ci_results(head))
    assert [one[:2] for one in found] == [("docs", "pending"), ("lint", "passed"), ("unit", "failed")]
    assert (found[2].summary, forge.ci_log(head, found[2])) == ("It is failure", "")


def test_a_bad_token_is_the_users_to_mend_and_an_outage_is_not(world):
    with connect(world, token="made-up") as forge, pytest.raises(ForgeError, match="refuses the token") as raised:
        forge.open_pulls()
    assert not isinstance(raised.value, UnavailableError)
    with connect(world, url=f"http://127.0.0.1:{free_port()}") as forge, pytest.raises(UnavailableError):
        forge.open_pulls()


@on_github
def test_a_jobs_log_ends_at_its_error(world, forge):
    head, stamp = pull_from(world, forge).head, "2024-01-01T00:00:00.1234567Z "
    lines = ["x" * 600_000, "\x1b[31mFAILED\x1b[0m test_b", "##[error]Exit code 1.", "Post job cleanup."]
    world.job(head, "unit", "failure", "".join(f"{stamp}{line}\n" for line in lines))
    world.job(head, "old", "cancelled")
    failed, cancelled = forge.ci_results(head)
    assert (failed.state, cancelled.state) == ("failed", "pending")
    assert forge.ci_log(head, failed).splitlines()[1:] == ["FAILED test_b", "##[error]Exit code 1."]


@on_github
def test_what_is_unchanged_costs_nothing_and_a_new_page_is_still_found(world, forge):
    number = world.issue(MAINTAINER, "Talk")
    for _ in range(100):
        world.comment(number, MAINTAINER, "Again")
    assert len(forge.comments(number)) == 100
    counted = world.counted
    assert (len(forge.comments(number)), world.counted) == (100, counted)
    world.comment(number, MAINTAINER, "The last")
    assert forge.comments(number)[100].body == "The last"


@on_github
@pytest.mark.parametrize("trouble", [(429, {"Retry-After": 120}), (403, {"Retry-After": 120}), None])
def test_a_rate_limit_is_waited_out(world, forge, trouble):
    world.trouble, world.remaining, world.reset = trouble, 5000 if trouble else 0, int(time.time()) + 120
    with pytest.raises(UnavailableError, match="rate limit"):
        forge.open_pulls()
    assert forge.rests_until() == pytest.approx(world.reset, abs=30)


@on("validated")
def test_the_description_refuses_what_github_does_not_have(world):
    from jsonschema import ValidationError

    from tests.forges.github_api import checked

    for query, reply in [({"state": "merged"}, []), ({}, [{"number": "1"}]), ({}, [{"invented": 1}])]:
        with pytest.raises(ValidationError):
            checked("GET", "/repos/acme/app/pulls", query, None, 200, reply)
