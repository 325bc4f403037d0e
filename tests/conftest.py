"""Rules for every tier."""

import os

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "soak: takes minutes, and runs only with `-m soak` (scripts/test soak)")


def pytest_collection_modifyitems(config, items):
    if "soak" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("soak")])
        items[:] = [item for item in items if not item.get_closest_marker("soak")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skips_in_ci((yield))


def _forbid_skips_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped in CI: {report.longrepr}"
    return report
