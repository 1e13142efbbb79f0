"""Draw a trace: as the branches of a tree in a terminal, or as a Mermaid flowchart."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hive_harness.base.text import one_line

Nodes = Sequence[Mapping[str, Any]]

_DEEPEST_INDENT = 20
_LABEL_WIDTH = 100
_SHAPES = {"turn": "([{}])", "tool_call": "[/{}/]", "approval": "{{{{{}}}}}", "commit": "[({})]", "task": "[[{}]]"}
# All else is written as a number: Mermaid reads quotes, HTML, Markdown, `%%`, `$$` and `fa:` even inside a label.
_SPECIAL = re.compile(r"[^A-Za-z0-9 ,.'/()?!+=\-:→…\u00c0-\uffff]|:(?! )")


def branches(nodes: Nodes) -> list[str]:
    """What goes before each node's text. A very deep tree keeps only its innermost levels."""
    last_child = {node["parent"]: node["key"] for node in nodes}
    stems: list[str] = []
    drawn = []
    for node in nodes:
        depth, is_last = node["depth"], last_child[node["parent"]] == node["key"]
        del stems[max(depth - 1, 0) :]
        cut = f"({depth}) " if len(stems) > _DEEPEST_INDENT else ""
        drawn.append(cut + "".join(stems[-_DEEPEST_INDENT:]) + ("└─ " if is_last else "├─ ") if depth else "")
        stems.append("   " if is_last else "│  ")
    return drawn


def label_of(node: Mapping[str, Any]) -> str:
    awaited = ", ".join(map(str, node.get("awaits", ())))
    return f"{node['text']} (no answer yet from {one_line(awaited)})" if awaited else str(node["text"])


def mermaid(nodes: Nodes) -> str:
    names = {node["key"]: f"n{number}" for number, node in enumerate(nodes)}
    lines = ["flowchart LR"]
    for node in nodes:
        label = _SPECIAL.sub(lambda match: f"#{ord(match[0])};", one_line(label_of(node), _LABEL_WIDTH))
        box = names[node["key"]] + _SHAPES.get(node["kind"], "[{}]").format(f'"{label}"')
        lines.append(f"  {names[node['parent']]} --> {box}" if node["parent"] else f"  {box}")
    for mark, style in (("trouble", "stroke:#c00,color:#c00"), ("target", "stroke-width:4px")):
        if marked := [names[node["key"]] for node in nodes if node[mark]]:
            lines += [f"  classDef {mark} {style}", f"  class {','.join(marked)} {mark}"]
    return "\n".join(lines)
