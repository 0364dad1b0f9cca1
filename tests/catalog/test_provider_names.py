import pytest
from support.logs import exchange, write


@pytest.mark.parametrize("provider", ["", "anthropic.", "anthropic "])
@pytest.mark.parametrize("table", ["[[prices]]\nmodel = 'x'\ninput = 1", "[[discounts]]\npercent = 5"])
def test_a_provider_that_can_match_no_call_is_refused(cli, home, configure, table, provider):
    configure(f"{table}\nprovider = '{provider}'\n")
    result = cli("report", write(home / "log.jsonl", exchange()))
    assert result.exit_code == 2 and "provider" in result.stderr
