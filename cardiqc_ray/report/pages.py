"""Renders a template into one self-contained page, with its style and scripts inside it."""

import base64
import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from importlib.resources import files

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from cardiqc_ray import __version__

# Where a page may load its data files and pictures from. A page on disk has no origin, so in some browsers 'self'
# doesn't cover the files beside it.
ON_DISK = "'self' file:"
SERVED = "'self'"


def number(value: float | None, digits: int = 0, sign: str = "") -> str:
    """Format a number. An unknown value is shown as a dash, never as a zero."""
    return "–" if value is None else f"{value:{sign}z,.{digits}f}".replace("-", "−")


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 stack" or "2 stacks"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Renderer:
    """Renders pages from the folders `templates` and `assets` of one package, and from those that all pages share."""

    def __init__(self, package: str) -> None:
        self._packages = package, __package__
        loader = ChoiceLoader(list(map(PackageLoader, self._packages)))
        self._templates = Environment(
            loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        self._templates.filters |= {"number": number, "counted": counted, "asset": self._read_asset}

    def __call__(self, template: str, origin: str = ON_DISK, /, **context: object) -> bytes:
        """Render a page, whose template lists its scripts. `origin` is `SERVED` for a page that a server sends."""
        written = datetime.now(UTC).strftime("%Y-%m-%d, %H:%M UTC") if origin == ON_DISK else None
        page = self._templates.get_template(template)
        return page.render(context, policy=partial(_policy, origin), version=__version__, written=written).encode()

    def _read_asset(self, name: str) -> Markup:
        paths = (files(package) / "assets" / name for package in self._packages)
        return Markup(next(path for path in paths if path.is_file()).read_text("utf-8"))


def _policy(origin: str, style: str, scripts: Sequence[str]) -> str:
    """Write a Content Security Policy that lets no other inline script run, and nothing load from another host."""
    return (
        f"default-src 'none'; base-uri 'none'; form-action 'none'; style-src {_hash(style)}; "
        f"script-src {' '.join([origin, *map(_hash, scripts)])}; img-src {origin} data:; connect-src 'self'"
    )


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
