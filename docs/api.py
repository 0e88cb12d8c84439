"""The API reference as Markdown, from the public signatures and their Google-style docstrings."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable
from pkgutil import resolve_name

# By section of api.md. A method follows its class.
SECTIONS = {
    "environments": ["mtc_envs.parallel_env", "mtc_envs.register", "baselines.make_vec_env"],
    "policies": [
        *(f"baselines.{name}" for name in ("make_policy", "load_policy", "evaluate", "record_episodes")),
        *(f"baselines.Learner{method}" for method in ("", ".learn", ".predict", ".state_dict", ".load_state_dict")),
        "baselines.IncompatiblePolicyError",
    ],
    "results": ["baselines.experiments.report.Comparison", "baselines.experiments.report.Comparison.load"],
    "logs": ["mtc_envs.grant.read_log", "baselines.predict_log", "baselines.directed_information"],
}
_SECTION = re.compile(r"(Args|Attributes|Returns|Raises):\n(.*)", re.DOTALL)


def format_section(names: list[str]) -> str:
    """Return a heading, the signature and the docstring of each object in `names`."""
    return "\n\n".join(map(_format_entry, names))


def _format_entry(name: str) -> str:
    member = resolve_name(name)
    parts = [f"### `{member.__qualname__}`", f"`{name}{'' if inspect.isclass(member) else _format_signature(member)}`"]
    paragraphs = (inspect.getdoc(member) or "").replace("``", "`").split("\n\n")
    return "\n\n".join([*parts, *map(_format_paragraph, paragraphs)])


def _format_signature(function: Callable[..., object]) -> str:
    """Omit the annotations: the docstring gives types and shapes."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    return str(inspect.Signature([item.replace(annotation=item.empty) for item in parameters if item.name != "self"]))


def _format_paragraph(text: str) -> str:
    if not (section := _SECTION.fullmatch(text)):
        return text
    title, body = section.groups()
    entries = [" ".join(entry.split()) for entry in re.split(r"\n    (?! )", body)]
    if title == "Returns":
        return f"**Returns:** {' '.join(entries)}"
    entries = [re.sub(r"^([\w*]+):", r"`\1`:", entry) for entry in entries]
    if title == "Raises":
        return f"**Raises** {' '.join(entries)}"
    return "\n".join(f"- {entry}" for entry in entries)
