"""Start, stop and steer."""

import contextlib
from typing import Any

import click

from hive_harness.base.text import counted
from hive_harness.cli.context import Context, agent_argument, json_option
from hive_harness.cli.output import ago, print_alerts, print_event, print_json, print_table, say


@click.command()
@click.option("--detach", "-d", is_flag=True, help="Run in the background, and return once it is ready.")
@click.pass_obj
def up(context: Context, detach: bool) -> None:
    """Start the supervisor, which routes mail and wakes agents.

    In the foreground it shows events as they happen, and Ctrl-C stops it and every agent.
    Agents inherit its environment.
    """
    hive = context.operator()
    if detach:
        from hive_harness.runtime.control import start_detached

        say(f"The supervisor is up (pid {start_detached(hive).pid}) on {hive.home}.")
        return
    from hive_harness.runtime.supervisor import Supervisor
    from hive_harness.store.events import describe

    def show(event: Any) -> None:
        with contextlib.suppress(OSError):  # A closed terminal must not hold up mail, or the stop.
            if event["kind"] == "supervisor_started":
                say(f"Supervising {hive.home}. Ctrl-C stops it and every agent.")
            print_event(event, describe(event))

    Supervisor(hive, show).run()


@click.command()
@click.option("--keep-agents", is_flag=True, help="Let turns in progress go on, as for an upgrade.")
@click.pass_obj
def down(context: Context, keep_agents: bool) -> None:
    """Stop the supervisor and every agent. Mail stays."""
    from hive_harness.runtime.control import shut_down

    was_up = shut_down(context.operator(), keep_agents=keep_agents)
    agents = "agents finish their turns" if keep_agents else "no agent is running"
    say(f"{'The supervisor has stopped' if was_up else 'No supervisor was up'}; {agents}.")


@click.command()
@json_option
@click.pass_obj
def status(context: Context, as_json: bool) -> None:
    """Show what needs you, and what each agent is doing."""
    facts = context.desk().status()
    if as_json:
        print_json(facts)
        return
    supervisor = facts["supervisor"]
    state = (f"up (pid {supervisor['pid']})", "green") if supervisor else ("down; `hive up` starts it", "yellow")
    say((facts["home"], "bold"), ": the supervisor is ", state)
    if facts["needs_you"]:
        say(("\nNeeds you", "bold"))
        print_alerts(facts["needs_you"])
    say()
    rows = [[a["id"], a["status"], a["provider"], a["unread"], ago(a["lastSeen"]), a["doing"]] for a in facts["agents"]]
    if rows:
        print_table(["AGENT", "STATUS", "PROVIDER", "UNREAD", "LAST SEEN", "DOING"], rows)
    else:
        say("No agents yet. Add one with `hive agent add ID`.")
    if facts["unread"] and not context.agent_id:
        say(f"\nYou have {counted(facts['unread'], 'unread message')}: hive inbox")


@click.command()
@agent_argument
@click.pass_obj
def pause(context: Context, name: str) -> None:
    """Stop an agent until `resume`. Its mail stays."""
    from hive_harness.runtime.control import switch

    say(f"Paused {switch(context.operator(), name, 'paused', True).id}.")


@click.command()
@agent_argument
@click.pass_obj
def resume(context: Context, name: str) -> None:
    """Let a paused or failed agent work again."""
    from hive_harness.runtime.control import switch

    say(f"Resumed {switch(context.operator(), name, 'paused', False).id}.")


@click.command()
@agent_argument
@click.option("--fresh", is_flag=True, help="Also start a new conversation with its model.")
@click.pass_obj
def restart(context: Context, name: str, fresh: bool) -> None:
    """End an agent's processes, and let it try its mail again at once."""
    from hive_harness.runtime import control

    agent = control.restart(context.operator(), name, fresh=fresh)
    say(f"Restarted {agent.id}." + (f" It is still paused: hive resume {agent.id}" if agent.paused else ""))


@click.command()
@agent_argument
@click.pass_obj
def interrupt(context: Context, name: str) -> None:
    """End an agent's turn: its mail is set aside, and its job refused."""
    from hive_harness.runtime import control

    say(f"Interrupted {control.interrupt(context.operator(), name).id}. `hive status` shows how to try its mail again.")


@click.command()
@agent_argument
@click.pass_obj
def takeover(context: Context, name: str) -> None:
    """Pause an agent, and open its conversation in its CLI's own terminal UI.

    When you leave that, the hive carries on from there. Meanwhile the CLI's own prompts apply, not the policy.
    """
    from hive_harness.runtime.control import take_over

    say(f"{take_over(context.operator(), name).id} carries on.")
