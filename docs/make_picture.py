"""Writes top.svg beside this file, or to the path given: the demo's view, eleven minutes into its story."""

import os
import re
import sys
from html import escape
from pathlib import Path

from rich.color import Color
from rich.console import Console
from rich.style import Style

from otel_dra.cli.demo.stage import Stage
from otel_dra.cli.view.screen import Screen

SECONDS = 670
COLUMNS, ROWS = 124, 45
CELL, LINE, PADDING = 8.4, 18, 12
BACKGROUND, FOREGROUND = "#14161b", "#d8dee9"
FONTS = "ui-monospace,'DejaVu Sans Mono',Menlo,Consolas,monospace"

# These are drawn, not typeset, so that they join up in whatever font the reader has.
BLOCKS = "▁▂▃▄▅▆▇█"
ARMS = {"─": "lr", "│": "ud", "╭": "rd", "╮": "ld", "╰": "ru", "╯": "lu", "├": "udr", "┤": "udl", "└": "ur"}
STROKES = {"l": f"h{-CELL / 2}", "r": f"h{CELL / 2}", "u": f"v{-LINE / 2}", "d": f"v{LINE / 2}"}
PIECES = re.compile(rf"─+|[{BLOCKS}{''.join(ARMS)}■·]|[!-~]+|\S")


def svg(lines, columns):
    console = Console(width=columns)
    boxes, fills, strokes, words = [], {}, {}, []
    for row, line in enumerate(lines):
        column, y = 0, PADDING + row * LINE
        for segment in line.render(console):
            style = segment.style or Style()
            colour = hex_of(style.color) or FOREGROUND
            if background := hex_of(style.bgcolor):
                size = f'width="{segment.cell_length * CELL + 0.4:.1f}" height="{LINE - 2}"'
                boxes.append(
                    f'<rect x="{PADDING + column * CELL:.1f}" y="{y + 1}" {size} fill="{background}"/>'
                )
            for match in PIECES.finditer(segment.text):
                piece, x = match[0], PADDING + (column + match.start()) * CELL
                if piece[0] in ARMS:
                    strokes.setdefault(colour, []).append(stroke(piece, x, y))
                elif piece in BLOCKS + "■·":
                    fills.setdefault(colour, []).append(block(piece, x, y))
                else:
                    words.append(word(piece, x, y, colour, style))
            column += segment.cell_length
    width, height = round(columns * CELL + 2 * PADDING), len(lines) * LINE + 2 * PADDING
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="{FONTS}" font-size="14">',
            "<title>otel-dra top on the demo's simulated node</title>",
            f'<rect width="{width}" height="{height}" rx="8" fill="{BACKGROUND}"/>',
            *boxes,
            *(f'<path fill="{colour}" d="{"".join(paths)}"/>' for colour, paths in fills.items()),
            *(
                f'<path stroke="{colour}" fill="none" d="{"".join(paths)}"/>'
                for colour, paths in strokes.items()
            ),
            *words,
            "</svg>\n",
        ]
    )


def hex_of(colour: Color | None):
    return colour.get_truecolor().hex if colour and not colour.is_default else None


def stroke(piece, x, y):
    if piece[0] == "─":
        return f"M{x:.1f} {y + LINE / 2}h{len(piece) * CELL:.1f}"
    return "".join(f"M{x + CELL / 2:.1f} {y + LINE / 2}{STROKES[arm]}" for arm in ARMS[piece])


def block(piece, x, y):
    if piece in BLOCKS:
        return f"M{x:.1f} {y + LINE}h{CELL}v{-LINE * (BLOCKS.index(piece) + 1) / 8}h{-CELL}z"
    width, height = (7, 9) if piece == "■" else (2, 2)
    return f"M{x + (CELL - width) / 2:.1f} {y + (LINE - height) / 2}h{width}v{height}h{-width}z"


def word(piece, x, y, colour, style):
    weight = ' font-weight="bold"' * bool(style.bold) + ' text-decoration="underline"' * bool(style.underline)
    length = f' textLength="{len(piece) * CELL:.1f}"' * (len(piece) > 1)
    return f'<text x="{x:.1f}" y="{y + 14}" fill="{colour}"{length}{weight}>{escape(piece)}</text>'


def main(path, cycles=67):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]  # The picture's data goes to the demo's own sink and nowhere else.
    with Stage([0.0, *[SECONDS / cycles] * cycles], ["service.interval=10s"]) as stage:
        stage.finish(60)
        lines = Screen("demo").draw(stage.overview(), COLUMNS, ROWS)
    path.write_text(svg(lines, COLUMNS), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("top.svg"))
