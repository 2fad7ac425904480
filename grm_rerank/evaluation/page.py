"""A report as one self-contained HTML page."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from grm_rerank.evaluation.plots import as_bytes, report_figure
from grm_rerank.evaluation.report import Report
from grm_rerank.evaluation.tables import heading, report_tables

_MISTAKES_SHOWN = 20


def render(report: Report) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    mistakes = [result for result in report.results if result.pick.ranking and not result.right]
    return templates.get_template("page.html").render(
        heading=heading(report),
        verdict=report.verdict,
        tables=report_tables(report),
        plots=b64encode(as_bytes(report_figure(report), "svg")).decode(),
        mistakes=sorted(mistakes, key=lambda result: -result.pick.confidence)[:_MISTAKES_SHOWN],
    )
