"""From a template to a whole page, with its style and scripts inside it."""

import base64
import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from cardiqc_ray import __version__

# A page on disk has no origin of its own, so 'self' doesn't cover the files beside it in every browser.
ON_DISK, SERVED = "'self' file:", "'self'"


def number(value: float | None, digits: int = 0, sign: str = "") -> str:
    """What isn't known is a dash, never a zero."""
    return "–" if value is None else f"{value:{sign}z,.{digits}f}".replace("-", "−")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Renderer:
    """Renders pages from the `templates` and `assets` of a pipeline's package, and from those that all share."""

    def __init__(self, package: str) -> None:
        self._packages = package, __package__
        loader = ChoiceLoader(list(map(PackageLoader, self._packages)))
        self._templates = Environment(
            loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        self._templates.filters |= {"number": number, "counted": counted}

    def __call__(self, template: str, scripts: Sequence[str] = (), origin: str = ON_DISK, **context: Any) -> bytes:
        """The page's policy lets only these scripts run, and lets it load nothing from another host."""
        style, code = self._asset("style.css"), list(map(self._asset, scripts))
        policy = (
            f"default-src 'none'; base-uri 'none'; form-action 'none'; style-src {_hash(style)}; "
            f"script-src {' '.join([origin, *map(_hash, code)])}; img-src {origin} data:; connect-src 'self'"
        )
        page = self._templates.get_template(template)
        written = datetime.now(UTC).strftime("%Y-%m-%d, %H:%M UTC") if origin == ON_DISK else None
        made = {"style": style, "scripts": code, "policy": policy, "version": __version__, "written": written}
        return page.render(context | made).encode()

    def _asset(self, name: str) -> Markup:
        places = (files(package) / "assets" / name for package in self._packages)
        return Markup(next(place for place in places if place.is_file()).read_text("utf-8"))


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
