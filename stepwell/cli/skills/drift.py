"""`stepwell skills drift`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import typer

from stepwell.cli.connecting import with_app
from stepwell.cli.shared import AsJson, out, print_table, printable, report, say
from stepwell.cli.skills.skills import Name, Version
from stepwell.skills.reading.names import short

if TYPE_CHECKING:
    from stepwell.improve.drift.findings import Comparison

commands = typer.Typer()


@commands.command()
def drift(name: Name, version: Version = None, as_json: AsJson = False) -> None:
    """Say at which steps a version's recent runs differ from its earlier ones."""
    from stepwell.improve.drift.findings import compare

    comparison = with_app(lambda app: compare(app, name, version))
    report(comparison.findings, as_json, lambda _: _show(comparison))


def _show(comparison: Comparison) -> None:
    from stepwell.improve.drift.rises import LEAST_EARLIER

    version, runs, findings = comparison
    too_few = f", and rates need more than {LEAST_EARLIER}" if runs <= LEAST_EARLIER else ""
    ended = f"{runs:,} ended run{'s' * (runs != 1)}"
    out.print(printable(f"{version.name} {short(version.digest)}: {ended}{too_few}."))
    print_table(
        ["step", "kind", "since", "evidence"],
        ([f.step, f.kind, f"{f.since.astimezone():%Y-%m-%d %H:%M}", f.evidence] for f in findings),
        empty="No drift.",
        whole=["kind"],
    )
    for finding in findings:
        if finding.runs:
            advice = f"A failure at {finding.step}: `stepwell runs trace {finding.runs[0]}`"
            say(advice)
