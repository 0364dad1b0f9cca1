"""The shared cases and captures get the answers that their notes give. The answers are model-labelled."""

import json

import pytest
from conftest import SHARED

import cachebill

CASES = SHARED / "cases"
pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="the cases are not at ../shared/cases")
WILD = json.loads((CASES / "wild/expected.json").read_text()) if CASES.is_dir() else {}


def app(name):
    return next((CASES / "apps").glob(f"{name}.json*"))


@pytest.mark.parametrize("name", WILD)
def test_a_fault_from_the_wild(cli, name):
    expected, path = WILD[name], CASES / f"wild/{name}.jsonl.gz"
    audit, advice = cachebill.audit(path), expected.get("advice", "")
    assert audit.total.calls == expected["calls"]
    if "cost_usd" in expected:
        assert float(audit.total.cost_usd) == pytest.approx(expected["cost_usd"], abs=1e-6)
    if "check_exit" in expected:
        assert cli("check", path).exit_code == expected["check_exit"]
    if "cause" not in expected:
        assert audit.findings == []
        return
    first, reorders = audit.findings[0], "before" in advice or "behind" in advice
    assert first.cause in expected["cause"] + ["shared_text_late"] * reorders
    assert (first.at or "").startswith(expected.get("at", ""))
    if "saving_usd" in expected:
        tolerance = 0.3 if "batches" in advice else 0.1
        assert float(audit.saving_usd) == pytest.approx(expected["saving_usd"], rel=tolerance)


@pytest.mark.parametrize(
    ("name", "cause", "fixed"),
    [
        ("rag-unmarked", "shared_text_late", "rag-fixed"),
        ("rag-marked", "shared_text_late", "rag-fixed"),
        ("rag-clock", "shared_text_late", "rag-fixed"),
        ("batch-ticket-first", "shared_text_late", "batch-fixed"),
        ("batch-one-string", "no_marker", "batch-fixed"),
        ("agent-shuffled", "tool_order", "agent-healthy"),
        ("agent-shuffled-trimmed", "tool_order", "agent-trimmed"),
    ],
)
def test_an_application_is_promised_what_its_real_fix_saved(cli, name, cause, fixed):
    before, after = cachebill.audit(app(name)), cachebill.audit(app(fixed))
    first, saved = before.findings[0], before.total.cost_usd - after.total.cost_usd
    assert (first.cause, float(first.saving_usd)) == (cause, pytest.approx(float(saved), rel=0.1))
    assert max(one.saving_usd for one in before.findings) <= before.saving_usd < before.total.cost_usd
    gate = json.loads(cli("check", app(name), "--baseline", app(fixed), "--json").stdout)
    assert (gate["passed"], gate["baseline"]["fails"]) == (False, True)


@pytest.mark.parametrize(
    ("name", "broken"),
    [("rag-fixed", "rag-unmarked"), ("batch-fixed", "batch-one-string"), ("agent-healthy", "agent-shuffled")],
)
def test_a_fixed_application_is_healthy(cli, name, broken):
    assert cachebill.audit(app(name)).findings == []
    assert cli("check", app(name), "--baseline", app(broken)).exit_code == 0


def test_a_window_is_cut_in_batches_and_not_left_to_grow():
    (finding,) = cachebill.audit(app("agent-trimmed")).findings
    assert (finding.cause, "in batches" in finding.fix) == ("history_edited", True)


def test_each_application_has_its_finding():
    findings = cachebill.audit(app("two-apps")).findings
    assert sorted(one.tags["app"] for one in findings) == ["billing-bot", "sales-bot"]


def test_a_clock_is_found_in_spans():
    audit = cachebill.audit(app("spans-with-clock"))
    (finding,) = audit.findings
    assert (finding.cause, "Messages API" in finding.fix) == ("volatile_value", False)
    assert float(finding.saving_usd / audit.total.cost_usd) == pytest.approx(0.83, rel=0.1)


@pytest.mark.parametrize(
    ("name", "verdicts", "check_exit"),
    [
        (
            "claude-code-2.1.195-compaction",
            {"compacted": "Nothing to fix", "tools_changed": "ENABLE_TOOL_SEARCH"},
            None,
        ),
        ("claude-code-2.1.59-plan", {"below_minimum": "Nothing to fix"}, 0),
        ("codex-compaction", {"compacted": "Nothing to fix"}, 0),
        ("codex-subagent", {"setting_changed": "no setting changes it"}, 0),
        ("codex-agent", {}, 0),
        ("opencode-build", {}, 0),
    ],
)
def test_a_capture_of_a_coding_agent(cli, corpus, name, verdicts, check_exit):
    path = corpus / f"agents/captures/{name}.jsonl.gz"
    findings = cachebill.audit(path).findings
    assert [one.cause for one in findings] == list(verdicts)
    assert all(verdicts[one.cause] in one.fix for one in findings)
    assert check_exit in (None, cli("check", path).exit_code)
