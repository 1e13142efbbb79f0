"""Rows of styled text as a small SVG that needs no font but the viewer's own monospace."""

import itertools
from html import escape

from rich.cells import cell_len

from hive_harness.tui.lines import INK, PAPER

WIDE, HIGH, EDGE = 8, 18, 10
# Drawn as lines: in most fonts, these characters do not meet at this spacing.
_STROKES = {"│": "m4 0v18", "╭": "m8 9q-4 0-4 4v5", "╮": "m0 9q4 0 4 4v5", "╰": "m8 9q-4 0-4-4v-5"}
_STROKES |= {"╯": "m0 9q4 0 4-4v-5", "▏": "m.5 0v18", "▌": "m.5 0v18m1 0v-18m1 0v18m1 0v-18"}
_BLOCKS = "▁▂▃▄▅▆▇"


def _hex(colour, otherwise):
    return colour.get_truecolor().hex if colour and not colour.is_default else otherwise


def _runs(row):
    """Each stretch of plain text, each rule and each other character, with its column and style."""
    column = 0
    for text, style, _ in row:
        for _, group in itertools.groupby(text, lambda char: char.isascii() or char == "─" or object()):
            for _, chars in itertools.groupby(group, str.isascii):
                run = "".join(chars)
                yield column, run, style
                column += cell_len(run)


def render(rows, columns):
    boxes, texts, strokes = [], [], {}
    for number, row in enumerate(rows):
        for column, run, style in _runs(row):
            x, y, width = EDGE + column * WIDE, EDGE + number * HIGH, cell_len(run) * WIDE
            ink, paper = _hex(style and style.color, INK), _hex(style and style.bgcolor, PAPER)
            ink, paper = (paper, ink) if style and style.reverse else (ink, paper)
            if paper != PAPER:
                boxes.append(f'<path d="M{x} {y}h{width}v{HIGH}h-{width}" fill="{paper}"/>')
            if run[0] == "─" or run in _STROKES:
                strokes.setdefault(ink, []).append(f"M{x} {y}{_STROKES.get(run, f'm0 9h{width}')}")
            elif (words := run.strip()) and run not in _BLOCKS:
                left, bold = x + run.index(words) * WIDE, ' font-weight="bold"' if style and style.bold else ""
                place = f'x="{left}" y="{y + 13}" textLength="{cell_len(words) * WIDE}"'
                texts.append(f'<text {place} fill="{ink}"{bold}>{escape(words).replace(" ", chr(0xA0))}</text>')
    size = f'width="{columns * WIDE + 2 * EDGE}" height="{len(rows) * HIGH + 2 * EDGE}"'
    view = f"0 0 {columns * WIDE + 2 * EDGE} {len(rows) * HIGH + 2 * EDGE}"
    font = 'font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="13.3"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="{view}" {font}>',
            f'<title>hive top</title><rect {size} rx="8" fill="{PAPER}"/>',
            f'<g shape-rendering="crispEdges">{"".join(boxes)}</g>',
            *(f'<path d="{"".join(path)}" fill="none" stroke="{ink}"/>' for ink, path in strokes.items()),
            *texts,
            "</svg>\n",
        ]
    )
