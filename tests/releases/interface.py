"""The public interface as plain data: each name, argument, field, flag and route, with how it may be used."""

import inspect
from importlib import import_module

import typer
from pydantic import BaseModel

from grm_rerank.cli import app
from grm_rerank.defaults import ServerSettings
from grm_rerank.server import create_app

MODULES = [
    "grm_rerank",
    "grm_rerank.generators",
    *(f"grm_rerank.integrations.{name}" for name in ("haystack", "langchain", "llama_index")),
]


def _arguments(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self" and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            where = "keyword" if each.kind == each.KEYWORD_ONLY else place
            yield f"{name}({each.name})", {"place": where, "required": each.default is each.empty}


def _members(name, value):
    yield name, {}
    if inspect.isfunction(value):
        yield from _arguments(name, value)
    if not inspect.isclass(value):
        return
    for base in value.__mro__[1:]:
        if issubclass(base, Exception):
            yield f"{name} is a {base.__name__}", {}
    if issubclass(value, BaseModel):
        # Users build the other records only by loading or by asking for them.
        is_input = value.__name__ in ("Example", "Query", "Sample", "BestOfN")
        for field, info in value.model_fields.items():
            yield f"{name}.{field}", {"required": is_input and info.is_required()}
    for member, defined in vars(value).items():
        if not member.startswith(("_", "model_")) or (member == "__init__" and value.__name__ != "Reranker"):
            yield f"{name}.{member}", {}
            if inspect.isfunction(defined) or isinstance(defined, classmethod):
                yield from _arguments(f"{name}.{member}", getattr(value, member))


def python_names(modules=MODULES):
    found = {}
    for module in map(import_module, modules):
        for name in module.__all__:
            found |= _members(f"{module.__name__}.{name}", getattr(module, name))
    return found


def results():
    from grm_rerank.evaluation import report
    from grm_rerank.records import RankedAnswer

    kinds = [RankedAnswer, report.Report, report.Comparison, report.OperatingPoint, report.QuestionResult]
    return {name: use for kind in kinds for name, use in _members(kind.__name__, kind)}


def flags(command=None, name="grm-rerank"):
    command = command or typer.main.get_command(app)
    found = {name: {}}
    for place, each in enumerate(command.params):
        for flag in each.opts:
            where = "keyword" if flag.startswith("-") else place
            found[f"{name} {flag}"] = {"place": where, "required": each.required}
    for word, below in getattr(command, "commands", {}).items():
        found |= flags(below, f"{name} {word}")
    return found


def routes(reranker):
    document = create_app(reranker, ServerSettings(upstream="http://127.0.0.1:9/v1")).openapi()
    found = {f"{method} {path}": {} for path, methods in document["paths"].items() for method in methods}
    for name in ("PickRequest", "CheckRequest", "ChatRequest"):
        schema = document["components"]["schemas"][name]
        found |= {f"{name}.{each}": {"required": each in schema["required"]} for each in schema["properties"]}
    return found


def broken(released, current):
    """What a program written against `released` could do, and no longer can."""
    changed = [
        name
        for name, use in released.items()
        if name not in current
        or use.get("place") not in ("keyword", current[name].get("place"))
        or current[name].get("required", False) > use.get("required", False)
    ]
    newly_required = [
        name
        for name, use in current.items()
        if name not in released and use.get("required") and _owner(name) in released
    ]
    return changed + newly_required


def _owner(name):
    return name[: max(map(name.rfind, "(. "))]
