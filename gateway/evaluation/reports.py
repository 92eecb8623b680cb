"""Results as text, JSON, JUnit XML and a page. No I/O but reading the page's template."""

import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any
from xml.etree import ElementTree

import jinja2

from gateway.domain.text import json_text, printable, shorten
from gateway.evaluation import statistics
from gateway.evaluation.bench import Trial
from gateway.evaluation.judging import described
from gateway.evaluation.results import CaseResult, Results, compare

_MOST_CALLS_SHOWN = 20
_MARKS = {"passed": "pass ", "failed": "FAIL ", "error": "ERROR"}
_NOT_IN_XML = re.compile("[\ufffe\uffff]")


def figures(results: Results) -> dict[str, str]:
    """The rows of the summary."""
    used, (low, high), trials = results.used, results.interval, len(results.trials)
    return {
        "Passed": f"{results.count('passed')} of {trials} ({results.share:.0%})",
        "95% interval": f"{low:.0%} to {high:.0%}",
        "Cases that always passed": f"{results.cases_with('passed')} of {len(results.cases)}",
        "Errors": str(results.count("error")),
        "Corrections": str(results.corrections),
        "Repaired calls": str(results.repairs),
        "Tokens": f"{used.input_tokens:,} in, {used.output_tokens:,} out{' (estimated)' if used.estimated else ''}",
        "Cost": "no price is set" if results.cost is None else f"{results.cost:f}",
        "Time for each trial": f"{results.seconds / trials:.2f} s",
    }


def verdict(baseline: Results, candidate: Results) -> str:
    found = compare(baseline, candidate)
    if found.left_out == len(baseline.cases):
        return "The two cannot be compared: every case had an error."
    said = [
        f"Against {baseline.label}, {candidate.label} is better in {len(found.better)} and worse in {len(found.worse)} "
        f"of {len(baseline.cases) - found.left_out} cases ({found.difference * 100:+.0f} points).",
        f"The difference is {'within' if found.within_noise else 'beyond'} the noise (p = {found.p_value:.2g}).",
    ]
    if 0 < len(found.better) + len(found.worse) < statistics.FEWEST_TO_TELL:
        said.append(f"It takes at least {statistics.FEWEST_TO_TELL} cases that differ to tell.")
    if found.left_out:
        said.append(f"Cases left out for an error: {found.left_out}.")
    return " ".join(said)


def explanation(result: CaseResult) -> Iterator[str]:
    """Each way in which a case went wrong, with what the agent did."""
    for trial, times in result.misses:
        often = f" ({times} of {len(result.trials)} trials)" if len(result.trials) > 1 else ""
        yield from (_one_line(line) + often for line in ([trial.error] if trial.error else trial.failures))
        for call in trial.calls[:_MOST_CALLS_SHOWN]:
            yield _one_line(f"  called:   {described(call)} ({call.outcome}{', held first' if call.approval else ''})")
        if len(trial.calls) > _MOST_CALLS_SHOWN:
            yield f"  and {len(trial.calls) - _MOST_CALLS_SHOWN} more calls"
        if not trial.error:
            yield f"  answered: {shorten(json_text(trial.answer), 1000)}"


def as_text(sides: Sequence[Results]) -> Iterator[str]:
    is_paired = len(sides) > 1
    if is_paired:
        yield f"Columns: {sides[0].label}, then {sides[1].label}."
    for row in _rows(sides):
        marks = (_MARKS[it.outcome] + (f" {it.passes}/{len(it.trials)}" if len(it.trials) > 1 else "") for it in row)
        yield f"{'  '.join(marks)}  {_one_line(shorten(row[0].case.title, 200))}"
        if any(each.misses for each in row):
            yield f"    {row[0].source.file}, line {row[0].source.line()}"
        for side, each in zip(sides, row, strict=True):
            yield from (f"    {f'[{side.label}] ' if is_paired else ''}{line}" for line in explanation(each))
    table = [["", *(side.label for side in sides)]] * is_paired + _summary(sides)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield ""
    yield from ("   ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)
    if is_paired:
        yield f"\n{verdict(*sides)}"


def as_json(sides: Sequence[Results]) -> dict[str, Any]:
    """The baseline is at the top, so that a comparison only adds members."""
    if len(sides) == 1:
        return _side_view(sides[0])
    found = compare(*sides)
    comparison = {
        "better": found.better,
        "worse": found.worse,
        "leftOut": found.left_out,
        "difference": round(found.difference, 4),
        "pValue": found.p_value,
        "withinNoise": found.within_noise,
    }
    return _side_view(sides[0]) | {"against": _side_view(sides[1]), "comparison": comparison}


def as_junit(sides: Sequence[Results]) -> str:
    def add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
        return ElementTree.SubElement(parent, tag, {name: _for_xml(str(it)) for name, it in attributes.items()})

    def counts(some: Sequence[Results]) -> dict[str, str]:
        return {
            "tests": str(sum(len(side.cases) for side in some)),
            "failures": str(sum(side.cases_with("failed") for side in some)),
            "errors": str(sum(side.cases_with("error") for side in some)),
            "time": f"{sum(side.seconds for side in some):.3f}",
        }

    root = ElementTree.Element("testsuites", counts(sides))
    for side in sides:
        suite = add(root, "testsuite", name=side.label, **counts([side]))
        for each in side.cases:
            file, seconds = each.source.file, f"{sum(trial.seconds for trial in each.trials):.3f}"
            group = f"{file} [{side.label}]" if len(sides) > 1 else file
            place = {"file": file, "line": each.source.line()}
            case = add(suite, "testcase", name=each.case.title, classname=group, time=seconds, **place)
            if lines := list(explanation(each)):
                tag = "failure" if each.outcome == "failed" else "error"
                add(case, tag, message=lines[0]).text = _for_xml("\n".join(lines))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def as_html(sides: Sequence[Results]) -> str:
    template = files("gateway.evaluation").joinpath("report.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(template)
    rows = sorted(_rows(sides), key=lambda row: not any(each.misses for each in row))
    said = verdict(*sides) if len(sides) > 1 else None
    return printable(page.render(sides=sides, rows=rows, summary=_summary(sides), verdict=said, described=described))


def _rows(sides: Sequence[Results]) -> list[tuple[CaseResult, ...]]:
    return list(zip(*(side.cases for side in sides), strict=True))


def _summary(sides: Sequence[Results]) -> list[list[str]]:
    columns = [figures(side) for side in sides]
    return [[name, *(column[name] for column in columns)] for name in columns[0]]


def _side_view(results: Results) -> dict[str, Any]:
    used = results.used
    return {
        "label": results.label,
        "trials": len(results.trials),
        "passed": results.count("passed"),
        "failed": results.count("failed"),
        "errors": results.count("error"),
        "share": round(results.share, 4),
        "interval": results.interval,
        "alwaysPassed": results.cases_with("passed"),
        "corrections": results.corrections,
        "repairs": results.repairs,
        "inputTokens": used.input_tokens,
        "outputTokens": used.output_tokens,
        "cost": None if results.cost is None else f"{results.cost:f}",
        "seconds": round(results.seconds, 3),
        "cases": [
            {
                "name": each.case.title,
                "file": each.source.file,
                "line": each.source.line(),
                "outcome": each.outcome,
                "passed": each.passes,
                "trials": list(map(_trial_view, each.trials)),
            }
            for each in results.cases
        ],
    }


def _trial_view(trial: Trial) -> dict[str, Any]:
    shown = ("tool", "arguments", "outcome", "approval", "error")
    return {
        "outcome": trial.outcome,
        "failures": trial.failures,
        "error": trial.error,
        "calls": [{name: getattr(call, name) for name in shown} for call in trial.calls],
        "answer": trial.answer,
        "corrections": trial.corrections,
        "tokens": sum(used.tokens for used in trial.used),
        "seconds": round(trial.seconds, 3),
    }


def _one_line(text: str) -> str:
    return text.replace("\n", "\\n")


def _for_xml(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", printable(text))
