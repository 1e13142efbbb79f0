"""What each git subcommand changes. One that is not named here changes nothing that is anyone's."""

import enum
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from hive_harness.base.files import list_names
from hive_harness.permissions.git.command import HEADS, GitCommand
from hive_harness.permissions.git.repositories import GitPaths
from hive_harness.permissions.invocations import UNKNOWN
from hive_harness.permissions.options import Options


class Action(enum.Enum):
    EDIT = enum.auto()
    """The index or the files, with nothing lost."""
    COMMIT = enum.auto()
    AMEND = enum.auto()
    REWRITE = enum.auto()
    """The branch that is checked out, in a way that can drop commits."""
    DISCARD = enum.auto()
    """Work that is in no commit."""
    DETACH = enum.auto()
    SWITCH = enum.auto()
    """To the branch that `name` gives. The next two name theirs in the same way."""
    SET_BRANCH = enum.auto()
    DELETE_BRANCH = enum.auto()
    PUSH = enum.auto()
    """To the branch `name` of a repository on this machine. With no `other`, the remote is not set up yet."""
    CARRY_BRANCHES = enum.auto()
    """Those that point into what is rebased."""
    OTHER_REFS = enum.auto()
    STASH = enum.auto()
    SETTINGS = enum.auto()
    WORKTREES = enum.auto()
    OBJECTS = enum.auto()
    """Or the reflogs: all that lost work is recovered from."""
    WRITE_FILE = enum.auto()
    """The one that `name` gives."""
    CREATE = enum.auto()
    """A repository in the folder `name`."""
    ANYTHING = enum.auto()


class Effect(NamedTuple):
    action: Action
    name: str = ""
    """It may hold UNKNOWN."""
    other: GitPaths | None = None
    """Where a push arrives, or what a clone is made from."""


Effects = Iterator[Effect]
Reader = Callable[[GitCommand, Options], Iterable[Effect]]

_READERS: dict[str, tuple[str, Reader]] = {}
# Git ignores an alias with the name of one of its commands, so these need no look at the settings.
_ONLY_READ = (
    "status diff log show blame grep shortlog describe rev-parse rev-list ls-files ls-tree ls-remote cat-file help "
    "merge-base show-ref for-each-ref check-ignore diff-tree diff-index diff-files range-diff name-rev version "
    "format-patch hash-object write-tree commit-tree merge-tree archive fsck cherry show-branch count-objects var"
)
_REMOTE = re.compile(r"[^/]*:")
_PREVIOUS = re.compile(r"-|(?!-).*@\{.*\}")
_LISTING = "l/list contains= no-contains= merged= no-merged= points-at="
_MERGING = "m/message= F/file= s/strategy= X/strategy-option= abort skip autostash"
_TRANSFER = "o/server-option= upload-pack= depth= deepen= shallow-since= shallow-exclude= j/jobs= filter="
_FETCHING = f"{_TRANSFER} refmap= negotiation-tip= stdin dry-run f/force t/tags p/prune P/prune-tags set-upstream"
_CONFIG_READS = "get get-all get-regexp get-urlmatch get-color get-colorbool"


def is_subcommand(name: str) -> bool:
    """Whether it is surely no alias."""
    return name in _READERS


def effects_of(git: GitCommand) -> list[Effect]:
    if UNKNOWN in git.name:
        return [Effect(Action.ANYTHING)]
    if git.name not in _READERS or git.arguments[:1] in (["-h"], ["--help"]):
        return []
    syntax, reader = _READERS[git.name]
    return list(reader(git, Options(git.arguments, syntax)))


def _reads(names: str, syntax: str = "") -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        _READERS.update(dict.fromkeys(names.split(), (syntax, reader)))
        return reader

    return register


def _always(names: str, *actions: Action, unless: str = "", syntax: str = "") -> None:
    """`unless` has the options, in the form of `syntax`, with which they only read."""
    harmless = " ".join(option.rpartition("/")[2] for option in unless.split())
    effects = [Effect(action, UNKNOWN) for action in actions]
    _reads(names, f"{unless} {syntax}")(lambda _, options: [] if options.has(harmless) else effects)


def _by_verb(name: str, action: Action, reading: str, syntax: str = "") -> None:
    """For a command that only reads if it has no verb, or one of these."""
    verbs = reading.split()
    _reads(name, syntax)(lambda _, options: [Effect(action) for verb in options.operands[:1] if verb not in verbs])


_always(_ONLY_READ)
_always("add stage", Action.EDIT, unless="n/dry-run")
_always("update-index merge-file mergetool", Action.EDIT)
_always("clean", Action.DISCARD, unless="n/dry-run", syntax="e/exclude=")
_always("gc repack pack-refs maintenance", Action.OBJECTS)
_always("prune prune-packed", Action.OBJECTS, unless="n/dry-run")
_always("filter-branch filter-repo fast-import receive-pack replay", Action.SET_BRANCH)
_always("for-each-repo", Action.ANYTHING)
_by_verb("notes", Action.OTHER_REFS, "list show get-ref", "ref=")
_by_verb("remote", Action.SETTINGS, "show get-url update")
_by_verb("rerere", Action.OBJECTS, "status diff remaining")
_by_verb("sparse-checkout", Action.SETTINGS, "list check-rules")
_by_verb("refs", Action.OBJECTS, "list exists verify")


def _when(condition: object, action: Action, name: str = "") -> list[Effect]:
    return [Effect(action, name)] if condition else []


@_reads("commit", "m/message= F/file= C/reuse-message= c/reedit-message= amend dry-run")
def _commit(git: GitCommand, options: Options) -> Effects:
    yield from _when(not options.has("dry-run"), Action.AMEND if options.has("amend") else Action.COMMIT)


@_reads("merge cherry-pick revert am", _MERGING)
def _merge(git: GitCommand, options: Options) -> Effects:
    yield Effect(Action.COMMIT)
    yield from _when(options.has("abort skip"), Action.DISCARD)
    yield from _when(options.has("autostash"), Action.STASH)


@_reads("subtree", "P/prefix= m/message= b/branch=")
def _subtree(git: GitCommand, options: Options) -> Effects:
    yield Effect(Action.COMMIT)
    yield from (Effect(Action.SET_BRANCH, name) for name in options.values("branch"))


@_reads(
    "rebase",
    "onto= x/exec= s/strategy= X/strategy-option= C/context= empty= whitespace= root autostash update-refs "
    "no-update-refs continue skip abort quit edit-todo show-current-patch",
)
def _rebase(git: GitCommand, options: Options) -> Effects:
    if options.has("show-current-patch"):
        return
    for name in options.operands[0 if options.has("root") else 1 :]:
        yield from _arrival(git, name)
    if not options.has("continue skip abort quit edit-todo"):
        carries = options.has("update-refs") or (not options.has("no-update-refs") and _is_on(git, "rebase.updateRefs"))
        yield from _when(carries, Action.CARRY_BRANCHES, UNKNOWN)
    yield Effect(Action.REWRITE)
    yield from _when(options.has("autostash"), Action.STASH)


def _is_on(git: GitCommand, key: str) -> bool:
    return any(value.lower() not in ("false", "no", "off", "0", "") for value in git.setting(key)[-1:])


@_reads("reset", "hard merge keep soft pathspec-from-file=")
def _reset(git: GitCommand, options: Options) -> Effects:
    yield Effect(Action.DISCARD if options.has("hard merge") else Action.EDIT)
    match options.before_dashes, options.after_dashes:
        case [target], [] if target not in ("HEAD", "@"):
            is_file = not options.has("hard merge keep soft") and os.path.lexists(git.invocation.path(target))
            yield from _when(not is_file, Action.REWRITE)


@_reads("restore", "s/source= S/staged W/worktree")
def _restore(git: GitCommand, options: Options) -> Effects:
    yield Effect(Action.EDIT if options.has("staged") and not options.has("worktree") else Action.DISCARD)


@_reads("rm mv checkout-index", "f/force cached n/dry-run")
def _remove(git: GitCommand, options: Options) -> Effects:
    overwrites = options.has("force") and not options.has("cached")
    yield from _when(not options.has("dry-run"), Action.DISCARD if overwrites else Action.EDIT)


@_reads("read-tree", "reset u/update n/dry-run")
def _read_tree(git: GitCommand, options: Options) -> Effects:
    yield from _when(not options.has("dry-run"), Action.DISCARD if options.has("update") else Action.EDIT)


@_reads("apply", "R/reverse cached check stat numstat summary apply")
def _apply(git: GitCommand, options: Options) -> Effects:
    if options.has("apply") or not options.has("check stat numstat summary"):
        yield Effect(Action.DISCARD if options.has("reverse") and not options.has("cached") else Action.EDIT)


@_reads("checkout", "b/-new= B/-reset= orphan= d/detach f/force m/merge t/track p/patch pathspec-from-file= conflict=")
def _checkout(git: GitCommand, options: Options) -> Effects:
    if creation := _creation(options, "-new -reset orphan"):
        yield from creation
    elif options.has("detach"):
        yield Effect(Action.DETACH)
    elif options.after_dashes or len(options.operands) > 1 or options.has("patch pathspec-from-file"):
        yield Effect(Action.DISCARD)
    elif options.operands:
        arrival = _arrival(git, name := options.operands[0])
        is_file = arrival == [Effect(Action.DETACH)] and os.path.lexists(git.invocation.path(name))
        yield from [Effect(Action.DISCARD)] if is_file else arrival
    yield from _when(options.has("force merge"), Action.DISCARD)


@_reads("switch", "c/create= C/force-create= orphan= d/detach f/force discard-changes m/merge t/track conflict=")
def _switch(git: GitCommand, options: Options) -> Effects:
    if creation := _creation(options, "create force-create orphan"):
        yield from creation
    elif options.has("detach"):
        yield Effect(Action.DETACH)
    else:
        yield from (Effect(Action.SWITCH, _spelled_out(git, name)) for name in options.operands[:1])
    yield from _when(options.has("force discard-changes merge"), Action.DISCARD)


def _creation(options: Options, naming: str) -> list[Effect]:
    """Making a branch and switching to it. `naming` has the options whose value is its name."""
    names = options.values(naming) or (options.operands[:1] if options.has("track") else [])
    return [Effect(action, name) for name in names for action in (Action.SET_BRANCH, Action.SWITCH)]


def _spelled_out(git: GitCommand, name: str) -> str:
    """The branch that `-` or `@{upstream}` stands for. Empty if it is none."""
    if UNKNOWN in name or not _PREVIOUS.fullmatch(name):
        return name
    full = git.ask("rev-parse", "--symbolic-full-name", "--verify", "@{-1}" if name == "-" else name)
    return full.removeprefix(HEADS) if full.startswith(HEADS) else ""


def _arrival(git: GitCommand, name: str) -> list[Effect]:
    """What checking out a name does. Git makes a branch for one that a remote has."""
    if name in ("HEAD", "@"):
        return []
    if UNKNOWN in (name := _spelled_out(git, name)):
        return [Effect(Action.SWITCH, name)]
    refs = git.ask("for-each-ref", "--format=%(refname)", HEADS + name, f"refs/remotes/*/{name}").split("\n")
    is_branch = any(re.fullmatch(f"refs/(?:heads|remotes/[^/]+)/{re.escape(name)}", ref) for ref in refs)
    # The hive makes its branches only when they are first needed.
    is_coming = re.fullmatch(r"hive/[\w/-]+", name) and not os.path.lexists(git.invocation.path(name))
    return [Effect(Action.SWITCH, name) if is_branch or is_coming else Effect(Action.DETACH)]


@_reads("bisect")
def _bisect(git: GitCommand, options: Options) -> Effects:
    match options.operands:
        case ["reset", name]:
            yield from _arrival(git, name)
        case [verb, *_] if verb not in ("log", "view", "visualize", "terms", "help"):
            yield Effect(Action.DETACH)


@_reads(
    "branch",
    f"{_LISTING} a/all r/remotes show-current sort= format= f/force d/delete D/-delete m/move M/-move c/copy C/-copy "
    "u/set-upstream-to= unset-upstream edit-description",
)
def _branch(git: GitCommand, options: Options) -> Effects:
    names = [_spelled_out(git, name) for name in options.operands]
    if options.has("delete -delete"):
        yield from (Effect(Action.DELETE_BRANCH, name) for name in names)
    elif options.has("move -move copy -copy"):
        yield from _when(options.has("move -move"), Action.DELETE_BRANCH, [git.branch or "", *names][-2:][0])
        yield from (Effect(Action.SET_BRANCH, name) for name in names[-1:])
    elif options.has("set-upstream-to unset-upstream edit-description"):
        yield Effect(Action.SETTINGS)
    elif not options.has("list contains no-contains merged no-merged points-at all remotes show-current"):
        yield from (Effect(Action.SET_BRANCH, name) for name in names[:1])


@_reads("tag", f"{_LISTING} n/-lines v/verify sort= format= m/message= F/file= u/local-user=")
def _tag(git: GitCommand, options: Options) -> Effects:
    lists = options.has("list contains no-contains merged no-merged points-at -lines verify")
    yield from _when(options.operands and not lists, Action.OTHER_REFS)


@_reads("replace", "l/list format= convert-graft-file")
def _replace(git: GitCommand, options: Options) -> Effects:
    changes = options.has("convert-graft-file") or (options.operands and not options.has("list"))
    yield from _when(changes, Action.OTHER_REFS)


@_reads("stash")
def _stash(git: GitCommand, options: Options) -> Effects:
    yield from _when(git.arguments[:1] not in (["list"], ["show"], ["create"]), Action.STASH)


@_reads("reflog", "n/dry-run")
def _reflog(git: GitCommand, options: Options) -> Effects:
    if git.arguments[:1] in (["expire"], ["delete"], ["drop"], ["write"]) and not options.has("dry-run"):
        yield from _when("--updateref" in git.arguments, Action.SET_BRANCH, UNKNOWN)
        yield Effect(Action.OBJECTS)


def _ref_change(ref: str, action: Action = Action.SET_BRANCH) -> Effect:
    if ref.startswith(HEADS):
        return Effect(action, ref.removeprefix(HEADS).replace("*", UNKNOWN))
    if UNKNOWN in ref or ref == "refs/*" or (ref.endswith("/HEAD") and not ref.startswith("refs/")):
        return Effect(action, UNKNOWN)
    return Effect(Action.STASH if ref == "refs/stash" else Action.OTHER_REFS)


@_reads("update-ref", "m/-reason= d/-delete stdin no-deref")
def _update_ref(git: GitCommand, options: Options) -> Effects:
    action = Action.DELETE_BRANCH if options.has("-delete") else Action.SET_BRANCH
    for ref in [UNKNOWN] if options.has("stdin") else options.operands[:1]:
        if ref not in ("HEAD", "@"):
            yield _ref_change(ref, action)
        elif action is Action.DELETE_BRANCH:
            yield Effect(action, git.branch or "")
        else:
            yield Effect(Action.DETACH if options.has("no-deref") else Action.REWRITE)


@_reads("symbolic-ref", "m/-reason= d/delete")
def _symbolic_ref(git: GitCommand, options: Options) -> Effects:
    match options.operands:
        case ["HEAD", target]:
            yield Effect(Action.SWITCH, target.removeprefix(HEADS))
        case [ref, target]:  # A commit on the one would move the other.
            yield from (_ref_change(ref), _ref_change(target))
        case [ref] if options.has("delete"):
            yield _ref_change(ref, Action.DELETE_BRANCH)


def _destination(ref: str) -> str:
    """The full name for the right side of a refspec."""
    if ref.startswith(("refs/", UNKNOWN)):
        return ref
    return f"refs/{ref}" if ref.startswith(("heads/", "tags/", "remotes/")) else HEADS + ref


@_reads("fetch", _FETCHING)
def _fetch(git: GitCommand, options: Options) -> Effects:
    if options.has("dry-run"):
        return
    remote, *refspecs = options.operands or ["origin"]
    for refspec in (*refspecs, *(options.values("refmap") or git.setting(f"remote.{remote}.fetch"))):
        ref = _destination(refspec.partition(":")[2])
        # Keeping up with a remote is left to the policy.
        follows = ref.startswith(("refs/remotes/", "refs/tags/")) and remote != "."
        if ref != HEADS and not follows:
            yield _ref_change(ref)
    yield from _when(options.has("set-upstream"), Action.SETTINGS)
    yield from _when(options.has("stdin"), Action.SET_BRANCH, UNKNOWN)
    yield from _when(options.has("prune-tags") or (options.has("force") and options.has("tags")), Action.OTHER_REFS)


@_reads("pull", f"{_FETCHING} r/rebase no-rebase ff-only s/strategy= X/strategy-option= autostash")
def _pull(git: GitCommand, options: Options) -> Effects:
    yield from _fetch(git, options)
    by_default = not options.has("no-rebase ff-only") and _is_on(git, "pull.rebase")
    rebases = options.values("rebase") != ["false"] if options.has("rebase") else by_default
    yield Effect(Action.REWRITE if rebases else Action.COMMIT)
    yield from _when(options.has("autostash"), Action.STASH)


def _local_repository(git: GitCommand, address: str) -> GitPaths | None:
    if _REMOTE.match(address := address.removeprefix("file://")) or (path := git.invocation.path(address)) == UNKNOWN:
        return None
    return git.find(path)


@_reads("push send-pack", "repo= o/push-option= receive-pack= exec= n/dry-run all branches mirror")
def _push(git: GitCommand, options: Options) -> Effects:
    if options.has("dry-run"):
        return
    keys = (f"branch.{git.branch}.pushRemote", "remote.pushDefault", f"branch.{git.branch}.remote")
    usual = next(filter(None, map(git.setting, keys)), ["origin"])[-1:]
    remote, *refspecs = options.operands or options.values("repo") or usual
    addresses = git.setting(f"remote.{remote}.pushurl") or git.setting(f"remote.{remote}.url")
    targets: list[GitPaths | None] = [None]
    if addresses or not remote.isidentifier() or os.path.lexists(git.invocation.path(remote)):
        targets = [other for address in addresses or [remote] if (other := _local_repository(git, address))]
    for refspec in [UNKNOWN] if options.has("all branches mirror") or not refspecs else refspecs:
        ref = refspec.lstrip("+").rpartition(":")[2]
        branch = _ref_change(_destination((git.branch if ref in ("HEAD", "@") else ref) or UNKNOWN)).name
        yield from (Effect(Action.PUSH, branch, target) for target in targets)


@_reads("config", "global system f/file= blob= t/type= default= comment= unset unset-all remove-section e/edit")
def _config(git: GitCommand, options: Options) -> Effects:
    verb = next(iter(options.operands), "")
    # After the name of a setting, what looks like an option is its value.
    has_value = verb in git.arguments[:-1]
    leading = git.arguments[: git.arguments.index(verb)] if has_value else git.arguments
    if verb in ("get", "list") or Options(leading, _CONFIG_READS).has(_CONFIG_READS):
        return
    if not has_value and verb != "edit" and not options.has("unset unset-all remove-section edit"):
        return
    if options.has("global"):
        file = git.path_in("GIT_CONFIG_GLOBAL") or f"{git.path_in('HOME') or UNKNOWN}/.gitconfig"
    elif options.has("system"):
        file = git.path_in("GIT_CONFIG_SYSTEM") or "/etc/gitconfig"
    else:
        file = next(map(git.invocation.path, options.values("file")), git.path_in("GIT_CONFIG") or "")
    yield Effect(Action.WRITE_FILE, git.invocation.path(file)) if file else Effect(Action.SETTINGS)


@_reads("worktree", "b/-new= B/-reset= d/detach reason= expire= n/dry-run")
def _worktree(git: GitCommand, options: Options) -> Effects:
    if options.operands[:1] not in ([], ["list"]) and not options.has("dry-run"):
        yield Effect(Action.WORKTREES)
    if options.operands[:1] == ["add"] and not options.has("detach"):
        names = options.values("-new -reset") or options.operands[2:3]
        yield from (Effect(Action.SWITCH, name) for name in names)


@_reads("submodule", "f/force init j/jobs= depth= reference= b/branch= name=")
def _submodule(git: GitCommand, options: Options) -> Effects:
    """`init` and `add` write to the shared settings too, but only the address of a submodule that had none."""
    verb = next(iter(options.operands), "status")
    if verb in ("deinit", "sync", "set-url", "absorbgitdirs"):
        yield Effect(Action.SETTINGS)
    elif verb not in ("status", "summary", "foreach"):
        yield Effect(Action.DISCARD if verb == "update" and options.has("force") else Action.EDIT)
    if verb == "update" and options.has("init"):
        names = options.operands[1:] or _submodules(git)
        yield from (Effect(Action.CREATE, path) for path in map(git.invocation.path, names) if _is_empty(path))


def _submodules(git: GitCommand) -> list[str]:
    if (top := git.repository.work_tree) == UNKNOWN:
        return []
    entries = git.ask("config", "-z", "-f", f"{top}/.gitmodules", "--get-regexp", r"\.path$").split("\0")[:-1]
    return [os.path.join(top, entry.partition("\n")[2]) for entry in entries]


@_reads("lfs")
def _lfs(git: GitCommand, options: Options) -> Effects:
    match options.operands:
        case ["install" | "uninstall" | "update", *_]:
            yield Effect(Action.SETTINGS)
        case ["prune", *_]:
            yield Effect(Action.OBJECTS)
        case ["migrate", "import" | "export", *_]:
            yield Effect(Action.SET_BRANCH, UNKNOWN)


@_reads("init init-db", "b/initial-branch= template= separate-git-dir= object-format= ref-format= bare shared")
def _init(git: GitCommand, options: Options) -> Effects:
    folder = git.invocation.path(next(iter(options.operands), "."))
    if _is_new(folder) and not git.path_in("GIT_DIR"):
        yield Effect(Action.CREATE, folder)
    elif options.has("template separate-git-dir bare shared"):
        yield Effect(Action.WRITE_FILE, f"{git.find(folder).common_dir}/config")


def _is_empty(folder: str) -> bool:
    return os.path.isdir(folder) and not list_names(folder)


def _is_new(folder: str) -> bool:
    return not any(os.path.lexists(f"{folder}/{name}") for name in (".git", "HEAD"))


@_reads("clone", f"{_TRANSFER} b/branch= o/origin= u/upload-pack= c/config= template= reference= separate-git-dir=")
def _clone(git: GitCommand, options: Options) -> Effects:
    for source in options.operands[:1]:
        name = [*options.operands[1:], os.path.basename(source.rstrip("/")).removesuffix(".git")][0]
        if _is_new(folder := git.invocation.path(name)):
            yield Effect(Action.CREATE, folder, _local_repository(git, source))
