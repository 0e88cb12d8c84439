"""The Jinja setup that all HTML reports share. Every value is escaped, and a page can load nothing from outside."""

from collections.abc import Callable

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, Template


def load_page_template(name: str, *packages: str, **filters: Callable[..., str]) -> Template:
    """Return the template `name`, with `filters`. It may include those of `packages`, and ``page_start.html``."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, __package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters)
    return environment.get_template(name)
