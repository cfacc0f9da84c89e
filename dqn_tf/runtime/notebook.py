"""Displaying results and videos in a notebook."""

import base64
import html
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

_MAX_ITEM_COUNT = 30  # of a list


class HtmlSummary:
    """A base class with which a notebook displays a dataclass as a table of its fields."""

    def _repr_html_(self) -> str:
        # The classes stop MathJax from typesetting text between dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{type(self).__name__}</b>'
            f"{_render_value(self)}</div>"
        )


def is_notebook() -> bool:
    """Returns whether this process is a Jupyter kernel."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def display_video(path: Path) -> None:
    """Embeds an .mp4 or .gif file in the current cell's output. Requires `is_notebook`."""
    from IPython.display import display_html

    data = base64.b64encode(path.read_bytes()).decode()
    if path.suffix.lower() == ".gif":
        element = f'<img alt="The episodes" src="data:image/gif;base64,{data}">'
    else:
        element = f'<video controls src="data:video/mp4;base64,{data}"></video>'
    display_html(element, raw=True)


def _render_value(value: Any) -> str:
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        rows = (
            f'<tr><th>{html.escape(str(key))}</th><td style="text-align: left">'
            f"{_render_value(item)}</td></tr>"
            for key, item in value.items()
        )
        return f"<table>{''.join(rows)}</table>"
    if isinstance(value, list | tuple):
        items = list(map(_render_value, value[:_MAX_ITEM_COUNT]))
        if len(value) > _MAX_ITEM_COUNT:
            items.append(f"and {len(value) - _MAX_ITEM_COUNT:,} more")
        is_table = bool(items) and items[0].startswith("<table>")
        return "".join(items) if is_table else f"[{', '.join(items)}]"
    return f"{value:.6g}" if isinstance(value, float) else html.escape(str(value))
