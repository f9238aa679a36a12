"""Drift: how a version's recent runs differ from its own earlier ones."""

from typing import NamedTuple

from stepwell.client.app import App
from stepwell.client.internal.tenant import tenant_of
from stepwell.improve.drift.dependencies import changed_documents, changed_tools
from stepwell.improve.drift.findings import Finding
from stepwell.improve.drift.rates import Rates
from stepwell.runtime.runs.drift_samples import EndedRun, read_drift_samples
from stepwell.skills.library.version import SkillVersion

__all__ = ["Comparison", "Finding", "compare"]

_EXAMPLES = 3


class Comparison(NamedTuple):
    version: SkillVersion
    runs: int
    findings: list[Finding]


async def compare(app: App, skill: str, version: str | None = None) -> Comparison:
    """The tenant's runs of the live version, or of the one named. Failures come first."""
    chosen = await app.skills.get(skill, version)
    runs = await read_drift_samples(tenant_of(app), chosen.name, chosen.digest)
    findings = [
        *(await _with_examples(app, chosen, runs, Rates(runs).findings())),
        *changed_tools(runs),
        *(await changed_documents(runs, app.knowledge)),
    ]
    return Comparison(chosen, len(runs), findings)


async def _with_examples(
    app: App, version: SkillVersion, drift_samples: list[EndedRun], findings: list[Finding]
) -> list[Finding]:
    """A drift sample names no run, but the script that wrote it gave the run the same time."""
    if not any(finding.kind == "failures" for finding in findings):
        return findings
    failed_at = {
        drift_sample.at: drift_sample.last_step
        for drift_sample in drift_samples
        if drift_sample.failed
    }
    failed = await app.runs.list(skill=version.name, status="failed", limit=20)

    def examples(finding: Finding) -> list[str]:
        recent = (run for run in failed if run.updated_at >= finding.since)
        return [run.id for run in recent if failed_at.get(run.updated_at) == finding.step]

    return [
        each.model_copy(update={"runs": examples(each)[:_EXAMPLES]})
        if each.kind == "failures"
        else each
        for each in findings
    ]
