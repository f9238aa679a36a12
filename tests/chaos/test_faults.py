"""The fault driver, in short."""

from tests.chaos.driver import drive


async def test_promises_hold_under_every_kind_of_fault(tmp_path):
    report = await drive(tmp_path, runs=50, faults=10, seed=1)
    assert not report.violations, str(report)
