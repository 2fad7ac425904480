"""A report as one self-contained HTML page."""

from base64 import b64encode
from itertools import pairwise

from jinja2 import Environment, PackageLoader, StrictUndefined

from grm_rerank.evaluation.figures import Figures, QuestionResult
from grm_rerank.evaluation.plots import as_bytes, report_figure
from grm_rerank.evaluation.sentences import is_touched
from grm_rerank.evaluation.tables import heading, report_tables
from grm_rerank.records.picks import Sentence

_MISTAKES_SHOWN = 20


def _marked(result: QuestionResult) -> list[tuple[Sentence, bool]]:
    """Each sentence of the top answer, and whether the labels call it wrong."""
    spans = result.wrong_spans[result.pick.ranking[0].index] if result.wrong_spans else []
    return [(each, is_touched(each, spans)) for each in result.pick.sentences]


def _parts(sentence: Sentence) -> list[tuple[str, bool]]:
    """Its text in pieces, and whether each is among its suspects."""
    cuts = sorted(place - sentence.start for each in sentence.suspects for place in (each.start, each.end))
    bounds = pairwise([0, *cuts, len(sentence.text)])
    return [(sentence.text[start:end], bool(at % 2)) for at, (start, end) in enumerate(bounds)]


def render(report: Figures) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    mistakes = [result for result in report.results if result.pick.ranking and not result.right]
    false_alarms = [
        result
        for result in report.results
        if result.right and not all(each.supported for each in result.pick.sentences)
    ]
    return templates.get_template("page.html").render(
        heading=heading(report),
        verdict=report.verdict,
        tables=report_tables(report),
        plots=b64encode(as_bytes(report_figure(report), "svg")).decode(),
        mistakes=sorted(mistakes, key=lambda result: -result.pick.confidence)[:_MISTAKES_SHOWN],
        false_alarms=sorted(false_alarms, key=lambda result: result.pick.confidence)[:_MISTAKES_SHOWN],
        marked=_marked,
        parts=_parts,
    )
