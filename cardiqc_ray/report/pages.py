"""From a template to a whole page, with its style and scripts inside it."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from cardiqc_ray import __version__

# A page on disk has no origin of its own, so 'self' doesn't cover the files beside it in every browser.
ON_DISK, SERVED = "'self' file:", "'self'"

_TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)


def number(value: float | None, digits: int = 0, sign: str = "") -> str:
    """What isn't known is a dash, never a zero."""
    return "–" if value is None else f"{value:{sign}z,.{digits}f}".replace("-", "−")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


_TEMPLATES.filters |= {"number": number, "counted": counted}


def render(template: str, scripts: Sequence[str] = (), origin: str = ON_DISK, **context: Any) -> bytes:
    """The page's policy lets only these scripts run, and lets it load nothing from another host."""
    style, code = _asset("style.css"), [_asset(name) for name in scripts]
    policy = (
        f"default-src 'none'; base-uri 'none'; form-action 'none'; style-src {_hash(style)}; "
        f"script-src {' '.join([origin, *map(_hash, code)])}; img-src {origin} data:; connect-src 'self'"
    )
    page = _TEMPLATES.get_template(template)
    return page.render(context, style=style, scripts=code, policy=policy, version=__version__).encode()


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "assets" / name).read_text("utf-8"))


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
