"""End a merge request. Its event and the mail that follows from it are logged together, so each exists just once."""

from collections.abc import Iterable
from pathlib import Path

from hive_harness.base.errors import HiveError
from hive_harness.base.text import one_line, well_formed
from hive_harness.mail.drafts import Draft
from hive_harness.mail.message import REJECTED_KEY, Act
from hive_harness.mail.post import Batch
from hive_harness.parts import Parts
from hive_harness.runtime.merges.processes import Callers, Workers
from hive_harness.store.events import BranchDequeued, BranchQueued, Merged, MergeFacts, MergeOutcome, MergeRejected
from hive_harness.store.layout import HARNESS, HUMAN, branch_of
from hive_harness.work import merging
from hive_harness.work.merging import Rejection
from hive_harness.work.repository import Repository


def close_if_done(hive: Parts, request: BranchQueued) -> None:
    """Log a request whose work is merged. Git is the witness, so a kill at any point changes nothing here."""
    try:
        project = Repository.by_git_folder(Path(request["repository"]))
        if not (main := project.tip_of(into := merging.target_of(request))):
            raise HiveError(f"there is no {into} in {project.folder} any more", fix="make it again, and merge again")
        if project.changed_files(f"{main}...{request['tip']}"):
            return
        commit = merging.landed(project, main, request)
    except HiveError as error:
        give_up(hive, request, error)
        return
    if commit:
        _close(hive, request, Merged(kind="merged", commit=commit, **_facts(request)))
    else:
        give_up(hive, request, None)


def reject(hive: Parts, request: BranchQueued, rejection: Rejection) -> None:
    text, details = one_line(rejection.summary, 400), well_formed(rejection.request)
    _close(hive, request, MergeRejected(kind="merge_rejected", text=text, details=details, **_facts(request)))


def give_up(hive: Parts, request: BranchQueued, error: HiveError | None) -> None:
    """For what is not the agent's to fix. With no `error`, there is nothing to merge."""
    text, fix = (one_line(error.text, 1000), well_formed(error.fix)) if error else (None, None)
    _close(hive, request, BranchDequeued(kind="branch_dequeued", text=text, fix=fix, **_facts(request)))


def withdraw(hive: Parts, agent_ids: Iterable[str], reason: str) -> None:
    """Take these agents' branches out of the queue, and tell nobody by mail."""
    requests = [request for request in hive.merge_queue.pending() if request["agent"] in agent_ids]
    if requests:
        Workers(hive).stop()
    for request in requests:
        request["by_mail"] = False
        close_if_done(hive, request)
        give_up(hive, request, HiveError(reason))


def _facts(request: BranchQueued) -> MergeFacts:
    turn, conversation = request.get("turn"), request.get("conversation")
    facts = MergeFacts(actor=request["actor"], agent=request["agent"], request=request["id"], into=request.get("into"))
    return facts | {"turn": turn, "conversation": conversation}


def _close(hive: Parts, request: BranchQueued, outcome: MergeOutcome) -> None:
    with hive.post.batch() as batch:
        if not hive.merge_queue.is_pending(request["id"]):
            return
        batch.change.append(outcome)
        if outcome["kind"] == "merge_rejected":
            _ask_to_fix(hive, batch, request, outcome["details"])
        if request["by_mail"] and not Callers(hive.layout).is_any_waiting(request["id"]):
            _mail_result(hive, batch, request, outcome)


def _ask_to_fix(hive: Parts, batch: Batch, request: BranchQueued, text: str) -> None:
    """In the caller's name and for the caller's job, so that the answer wakes the caller."""
    agent_id, caller = request["agent"], request["actor"]
    if agent_id == caller or not hive.roster.is_active(agent_id):
        return
    asked = (hive.ledger.entry(job.id) for job in hive.ledger.owed_by(agent_id) if job.asker == caller)
    if not any(entry and REJECTED_KEY in hive.inboxes.archived(entry).extra for entry in asked):
        subject, thread = "Your branch was not merged", request.get("conversation")
        draft = Draft([agent_id], text, subject, Act.REQUEST, conversation=thread, extra={REJECTED_KEY: True})
        batch.ask_for(caller, draft, request.get("job"), {"turn": request.get("turn")})


def _mail_result(hive: Parts, batch: Batch, request: BranchQueued, outcome: MergeOutcome) -> None:
    caller, branch, into = request["actor"], branch_of(request["agent"]), merging.target_of(request)
    if error := error_of(hive, outcome):
        text = f"{branch} is not merged.\n\n{error.text.removeprefix('not merged: ')}; {error.fix}".rstrip("; ")
        text += (
            f"\n\n{outcome['details']}" if outcome["kind"] == "merge_rejected" and caller == outcome["agent"] else ""
        )
    elif outcome["kind"] == "merged":
        text = f"Merged {branch} into {into} ({outcome['commit'][:10]})."
    else:
        text = f"{into} already has all of {branch}."
    if job := hive.ledger.open_job(request.get("job"), caller):
        batch.remind(job, text)
    elif caller == HUMAN or hive.roster.is_active(caller):
        batch.send(HARNESS, Draft([caller], text, act=Act.INFORM, conversation=request.get("conversation")))


def error_of(hive: Parts, outcome: MergeOutcome) -> HiveError | None:
    """What the caller is told, unless the branch is merged."""
    agent_id, caller = outcome["agent"], outcome["actor"]
    if outcome["kind"] == "branch_dequeued" and outcome.get("text"):
        fix = outcome.get("fix") or ""
        if caller != HUMAN:
            fix = f"{agent_id} is not to blame, and only the operator can fix it: {fix}".rstrip(": ")
        return HiveError(f"not merged: {outcome['text']}", fix=fix)
    if outcome["kind"] != "merge_rejected":
        return None
    if agent_id == caller:
        fix = "fix that, and merge again"
    elif hive.roster.is_active(agent_id):
        fix = f"{agent_id} has been asked to fix that, so merge again when it has answered"
    else:
        fix = f"{agent_id} is archived, so fix its branch yourself"
    return HiveError(f"not merged: {outcome['text']}", fix=fix)
