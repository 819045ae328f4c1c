import gc
import os
import re
import signal
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("BATONPASS_DATA", ROOT.parent / "shared" / "data"))
PROVIDERS = ("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_")
PROVIDER_HOSTS = re.compile(r"\bapi\.|openai|anthropic|openrouter|googleapis|azure|bedrock")

# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "deep", settings.get_profile("seeded"), derandomize=False, max_examples=5000
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


def pytest_sessionstart():
    """By default the collector goes through every test and library again and again."""
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    for name in [name for name in os.environ if name.startswith(PROVIDERS)]:
        monkeypatch.delenv(name)
    look_up = socket.getaddrinfo

    def look_up_no_provider(host, *arguments, **options):
        if PROVIDER_HOSTS.search(str(host)):
            pytest.fail(f"A test tried to reach {host}.")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up_no_provider)


@pytest.fixture(scope="session")
def shared_data():
    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is not in {DATA}; set BATONPASS_DATA to the folder that holds it")
        return DATA / name

    return find


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


def fail_if_skipped(report):
    """Under BATONPASS_NO_SKIPS, unless the reason matches BATONPASS_ALLOWED_SKIPS."""
    if report.skipped and os.environ.get("BATONPASS_NO_SKIPS"):
        allowed = os.environ.get("BATONPASS_ALLOWED_SKIPS")
        if not (allowed and re.search(allowed, str(report.longrepr))):
            report.outcome = "failed"
            report.longrepr = f"This may not be skipped in this run: {report.longrepr}"
    return report
