"""`hive permissions suggest`: the narrowest rules that would have let the past approvals pass unasked."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

from hive_harness.agents.approvals import DENY, ON_ASK, TIMEOUT, PastCall
from hive_harness.agents.roster import workdir_of
from hive_harness.base.files import is_within
from hive_harness.parts import Parts
from hive_harness.permissions import FilePolicyLoader, Grant
from hive_harness.permissions.layers import POLICY_FILE, Rule
from hive_harness.permissions.rulebook import is_catch_all, matches
from hive_harness.permissions.steps import BASH, EXTERNAL, PATH_SURFACES, PATTERN_SURFACES
from hive_harness.providers import ToolCall
from hive_harness.runtime.gate.builtin_rules import CommandRules
from hive_harness.runtime.gate.judge import map_texts
from hive_harness.runtime.gate.policy import Policy, policy_of
from hive_harness.store.layout import HARNESS

_LONGEST_RULE, _MOST_NEEDS = 160, 20
_LOOKING = re.compile(
    r"(?!(?:ssh|scp|curl|wget|npx|bunx|uvx|cp|mv|ln|tee|touch|mkdir|chmod) )[a-z][\w-]* "
    r"(?:list|ls|show|describe|status|plan|view|logs?|diff|check|test|lint|build|validate|fmt|info|search|fetch)"
    r"(?= |\Z)"
)
"""A program and a subcommand that is much the same whatever its arguments are."""
_NEVER_UNASKED = re.compile(
    r"(?:\S*/)?(?:rm|shred|dd|mkfs|kill|pkill|killall|reboot|shutdown|printenv|gh auth|git (?:.* )?(?:reset|clean))\b"
)
_VARIES = re.compile(r"[*$`]")


class Counts(TypedDict):
    agents: list[str]
    approved: int
    on_ask: int  # Denied at once, by `on_ask = "deny"`.
    timed_out: int


class SuggestedRule(Counts):
    surface: str
    pattern: str
    calls: list[str]


class CallWithNoRule(Counts):
    call: str
    why: str


class Suggestions(TypedDict):
    file: str
    permission: dict[str, str | dict[str, str]]  # The rules as that file takes them.
    rules: list[SuggestedRule]
    no_rule: list[CallWithNoRule]


class _Need(NamedTuple):
    """One command, path, name or tool that a call is asked about."""

    surface: str
    text: str
    named_by_rule: bool = False


@dataclass(eq=False)
class _Asked:
    """A call that the policy still asks about, with each time that it was made."""

    call: ToolCall
    policy: Policy
    times: list[PastCall] = field(default_factory=list)
    needs: list[_Need] = field(default_factory=list)
    why_no_rule: str = ""


def suggest(hive: Parts, commands: Callable[[], CommandRules]) -> Suggestions:
    asked = _still_asked(hive, commands)
    refused = [one for one in asked if any(past.decision == DENY and past.actor != HARNESS for past in one.times)]
    denied = {need[:2] for one in refused for need in one.needs}
    approved = {need[:2] for one in asked if any(past.decision != DENY for past in one.times) for need in one.needs}
    wanted = [one for one in asked if one not in refused and any(map(_counts_for_a_rule, one.times))]
    for one in wanted:
        reasons = (
            "you denied a call that needs it" if need[:2] in denied else _objection(need, one.call)
            for need in one.needs
        )
        one.why_no_rule = one.why_no_rule or next(filter(None, reasons), "")
        if not one.why_no_rule and any(need.named_by_rule and need[:2] not in approved for need in one.needs):
            one.why_no_rule = "a rule was written to ask about it, and you have never approved it"
    while True:
        served = [one for one in wanted if not one.why_no_rule]
        rules = _rules_for(served, denied)
        permission = _as_policy(hive, rules)
        for policy in {one.policy for one in served}:
            policy.try_out(permission)
        if not (failed := [one for one in served if one.policy.check(one.call).state != "allow"]):
            break
        for one in failed:
            one.why_no_rule = "no rule in the hive's policy file can allow it; `hive permissions check` says why"
    return {
        "file": hive.layout.path(POLICY_FILE),
        "permission": permission,
        "rules": [
            {
                "surface": surface,
                "pattern": pattern,
                **_counts(calls),
                "calls": [one.times[-1].subject for one in calls],
            }
            for (surface, pattern), calls in rules.items()
        ],
        "no_rule": [
            {"call": one.times[-1].subject, **_counts([one]), "why": one.why_no_rule}
            for one in wanted
            if one.why_no_rule
        ],
    }


def _counts_for_a_rule(past: PastCall) -> bool:
    """A request that was withdrawn as its turn ended says nothing."""
    return past.decision != DENY or past.unanswered is not None


def _still_asked(hive: Parts, commands: Callable[[], CommandRules]) -> list[_Asked]:
    policies = {agent.id: policy_of(hive.layout, agent, commands) for agent in hive.roster.all() if not agent.error}
    found: dict[str, _Asked] = {}
    for past in hive.approvals.decided():
        tool, fields, cwd = map(_as_at_home(hive, past).get, ("tool", "input", "cwd"))
        # What the operator denied to an agent that is gone still counts, so another's policy takes that call apart.
        is_refused = past.decision == DENY and past.actor != HARNESS
        policy = policies.get(past.agent) or (next(iter(policies.values()), None) if is_refused else None)
        if policy and isinstance(tool, str) and isinstance(fields, dict) and isinstance(cwd, str | None):
            key = ascii((past.agent, tool, cwd, {**fields, "description": None}))
            found.setdefault(key, _Asked(ToolCall(tool, fields, cwd), policy)).times.append(past)
    for one in found.values():
        _find_needs(one)
    return [one for one in found.values() if one.needs or one.why_no_rule]


def _as_at_home(hive: Parts, past: PastCall) -> dict[str, Any]:
    """Here, the worktree that an agent has on a node would count as a folder outside its own."""
    there, agent = past.details.get("workdir"), hive.roster.find(past.agent)
    if not (agent and there and isinstance(there, str)):
        return past.details
    here = str(workdir_of(hive.layout, agent))
    return dict(map_texts(past.details, lambda text: text.replace(there, here)))


def _find_needs(one: _Asked) -> None:
    """Grant what the policy asks about, one thing at a time, until it asks no more."""
    one.policy.grants = []
    while (result := one.policy.check(one.call)).state == "ask":
        if not result.grants or len(one.needs) == _MOST_NEEDS:
            one.why_no_rule = result.reason
            break
        surface, text, is_exact = result.grants[0]
        one.policy.grants.append(Grant(surface, text if is_exact else result.subject, exact=True))
        one.needs.append(_Need(*one.policy.grants[-1][:2], not is_catch_all(result.rule or "*")))
        if result.rule is None:
            one.why_no_rule = result.reason
    if any(past.details.get("truncated") for past in one.times) and one.needs:
        one.why_no_rule = "it is too long to have been kept whole"
    one.policy.grants = []


def _objection(need: _Need, call: ToolCall) -> str:
    surface, text, named_by_rule = need
    if "[masked]" in text:
        return "it holds a secret"
    if len(text) > _LONGEST_RULE or "\n" in text:
        return "it is too long to be typed again in just that way"
    if _VARIES.search(surface + text) or (surface in PATTERN_SURFACES and not text):
        return "a rule for it would allow much more"
    # `rm` is allowed in the cwd, so elsewhere only its path is asked about.
    commands = re.split(r"[;&|(\n]\s*", str(call.input.get("command"))) if surface == EXTERNAL else [text]
    if call.tool == BASH and any(map(_NEVER_UNASKED.match, commands)):
        return "it can destroy something or show a secret, so it is worth a question each time"
    if surface in PATH_SURFACES and named_by_rule:
        return "a rule asks about just that path"
    if surface == EXTERNAL and _is_guarded(text):
        return "a rule for that path would also let agents change your home, settings or system"
    return ""


def _is_guarded(path: str) -> bool:
    home = os.path.realpath(os.path.expanduser("~"))
    holds_settings = path.startswith(f"{home}/.") and not path.startswith(f"{home}/.cache/")
    is_systems = any(is_within(path, os.path.realpath(folder)) for folder in ("/etc", "/dev", "/proc", "/sys", "/run"))
    return holds_settings or is_systems or is_within(home, path) or path.count("/") < 2


def _rules_for(served: Sequence[_Asked], denied: Collection[tuple[str, str]]) -> dict[tuple[str, str], list[_Asked]]:
    """Each rule with the calls that need it, the most approved first. A rule is exact unless several calls agree."""
    written = {rule for policy in {one.policy for one in served} for rule in policy.rules()}
    texts_under: dict[tuple[str, str], set[str]] = defaultdict(set)
    for need in (need for one in served for need in one.needs):
        texts_under[need.surface, _wider(need)].add(need.text)
    wide = {
        (surface, pattern)
        for (surface, pattern), texts in texts_under.items()
        if pattern and len(texts) > 1 and not _overrides(surface, pattern, written)
        if not any(surface == theirs and matches(pattern, text) for theirs, text in denied)
    }
    rules: dict[tuple[str, str], list[_Asked]] = defaultdict(list)
    for one in served:
        keys = (key if (key := (n.surface, _wider(n))) in wide else (n.surface, n.text or "*") for n in one.needs)
        for rule in dict.fromkeys(keys):
            rules[rule].append(one)
    return dict(sorted(rules.items(), key=lambda item: (-_counts(item[1])["approved"], item[0])))


def _wider(need: _Need) -> str:
    """The pattern for all that is much like it. Empty if there is none that is safe."""
    if need.surface == BASH and (found := _LOOKING.match(need.text)):
        return f"{found[0]} *"
    folder = os.path.dirname(need.text)
    return f"{folder}/*" if need.surface == EXTERNAL and not _is_guarded(folder) and folder.count("/") > 2 else ""


def _overrides(surface: str, pattern: str, written: Iterable[Rule]) -> bool:
    """Whether, as the last rule, it might allow what another was written to deny or to ask about."""
    start = pattern.rstrip("* ")
    for rule in written:
        if rule.surface == surface and rule.state != "allow" and not is_catch_all(rule.pattern):
            fixed = os.path.expanduser(re.split(r"[*?]", rule.pattern)[0])
            # `*/pip install *` names a program by its path, and this pattern's has none.
            needs_path = surface == BASH and rule.pattern.startswith("*/")
            if not needs_path and (start.startswith(fixed) or fixed.startswith(start)):
                return True
    return False


def _as_policy(hive: Parts, rules: Iterable[tuple[str, str]]) -> dict[str, str | dict[str, str]]:
    present = next((layer.surfaces for layer in FilePolicyLoader(hive.root).load(None, None)), {})
    maps: dict[str, dict[str, str]] = {}
    for surface, pattern in rules:
        # A map takes the place of a surface's one verdict, so it must keep that.
        before: Rule | Mapping[str, Rule] | None = present.get(surface)
        maps.setdefault(surface, {"*": before.state} if isinstance(before, Rule) else {})[pattern] = "allow"
    return {surface: patterns if surface in PATTERN_SURFACES else "allow" for surface, patterns in maps.items()}


def _counts(calls: Iterable[_Asked]) -> Counts:
    times = [past for one in calls for past in one.times if _counts_for_a_rule(past)]
    return {
        "agents": sorted({past.agent for past in times}),
        "approved": sum(past.decision != DENY for past in times),
        "on_ask": sum(past.unanswered == ON_ASK for past in times),
        "timed_out": sum(past.unanswered == TIMEOUT for past in times),
    }
