"""The ledger has no text, yet it names the kind of value that changed, even if no process saw two calls."""

import json
import uuid

import pytest

HANDBOOK = "Open 9:00 to 17:00 since 2019-04-01. " + "Answer from the handbook. " * 400
VALUES = {
    "2027-01-0{n}": "date",
    "January {n}, 2027": "date",
    "{n}. Januar 2027": "date",
    "0{n}/01/2027": "date",
    "2027-01-02T10:1{n}:07Z": "time",
    "179888400{n}": "time",
    "{id}": "uuid",
    "{id.hex}": "uuid",
    "order 4{n}": "number",
}


@pytest.mark.parametrize(
    "template", ["Context: {}. " + HANDBOOK, HANDBOOK + "Context: {}."], ids=["first", "last"]
)
@pytest.mark.parametrize(("value", "kind"), VALUES.items())
def test_the_kind_is_named(cli, home, template, value, kind):
    for n in range(1, 6):
        text = template.format(value.format(n=n, id=uuid.uuid5(uuid.NAMESPACE_URL, str(n))))
        request = {
            "model": "claude-sonnet-4-6",
            "system": [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}],
            "messages": [{"role": "user", "content": "Hello"}],
        }
        usage = {"input_tokens": 5, "cache_creation_input_tokens": 2600, "output_tokens": 9}
        line = {"url": "https://api.anthropic.com/v1/messages", "time": 1798884000 + 10 * n}
        line |= {"request": request, "response": {"type": "message", "id": f"m{n}", "usage": usage}}
        (home / f"{n}.jsonl").write_text(json.dumps(line | {"site": f"app.py:{7 if n > 2 else 3}"}))
        assert cli("import", f"{n}.jsonl").exit_code == 0

    [finding] = json.loads(cli("audit", "--json").stdout)["findings"]
    assert (finding["cause"], finding["value_kind"]) == ("volatile_value", kind)
    assert finding["call_sites"] == ["app.py:7", "app.py:3"]
    rows = json.loads(cli("report", "--by", "site", "--json").stdout)["rows"]
    assert [(row["site"], row["calls"]) for row in rows] == [("app.py:7", 3), ("app.py:3", 2)]
