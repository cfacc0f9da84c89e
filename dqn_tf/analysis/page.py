"""The report's HTML page, and its directory of PNG and CSV files."""

import base64
import itertools
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from ..filesystem import slugify
from .tables import Table, write_csv

_TEMPLATE_PATH = Path(__file__).with_name("report.html.j2")
_MAX_STEM_LENGTH = 60  # Even 4-byte characters then fit in a 255-byte file name.


def encode_data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


class Page:
    """Collects the template's sections, and saves their figures and tables in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._sections: list[dict[str, Any]] = []
        self._file_stems: set[str] = set()

    def reserve_file_stem(self, label: str) -> str:
        """Returns a file name stem for `label` that differs from every earlier one."""
        slug = slugify(label).strip("-")[:_MAX_STEM_LENGTH]
        candidates = itertools.chain([slug], (f"{slug}-{number}" for number in itertools.count(2)))
        stem = next(candidate for candidate in candidates if candidate not in self._file_stems)
        self._file_stems.add(stem)
        return stem

    def add_text(self, text: str, heading: str = "") -> None:
        self._sections.append({"text": text, "heading": heading})

    def add_warning(self, text: str) -> None:
        self._sections.append({"text": text, "is_warning": True})

    def add_table(self, stem: str, table: Table, heading: str, text: str = "") -> None:
        """Displays and saves `table`, unless it is empty."""
        if table:
            self.save_table(stem, table)
            self._sections.append({"table": table, "heading": heading, "text": text})

    def save_table(self, stem: str, table: Table) -> None:
        """Saves `table` without displaying it, unless it is empty."""
        if table:
            write_csv(self._directory / f"{stem}.csv", table)

    def add_figure(self, stem: str, figure: Figure, **section: Any) -> None:
        """Displays and saves `figure`. `section` may contain `heading`, `text` and `points`."""
        path = self._directory / f"{stem}.png"
        figure.savefig(path, dpi=100)
        self._sections.append({"image": encode_data_url(path.read_bytes()), **section})

    def render_html(self) -> str:
        source = _TEMPLATE_PATH.read_text(encoding="utf-8")
        template = jinja2.Template(source, autoescape=True, trim_blocks=True)
        return template.render(sections=self._sections)
