"""The planner's form: its fields, and which of them an error is about."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from cachebill.app.planning.plan import Plan, plan
from cachebill.app.planning.workload_text import read_workload
from cachebill.billing.currency import Converter
from cachebill.core.errors import InputError


class Field(NamedTuple):
    label: str
    hint: str  # an example, or what holds if it is left empty


FIELDS = {
    "models": Field("Models", "one, or several with commas"),
    "prefix": Field("Shared prefix", "such as 20k"),
    "question": Field("Question", "0"),
    "output": Field("Answer", "0"),
    "growth": Field("Growth per turn", "0"),
    "requests": Field("Requests a day", "1"),
    "rewrites": Field("Cold starts a day", "by the timing"),
    "turns": Field("Turns per request", "1"),
    "pause": Field("Pause between calls", "such as 10m"),
    "days": Field("Days", "1"),
    "hours": Field("Hours a day", "24"),
    "fan_out": Field("Parallel calls", "1"),
    "reasoning": Field("Reasoning tokens", "0"),
    "corpus": Field("Corpus tokens", "0"),
    "retrieved": Field("Retrieved tokens", "0"),
    "provider": Field("Host", "the model's maker"),
    "region": Field("Region", "global"),
    "buffer": Field("Currency buffer", "0%"),
}
EXAMPLES = {
    "A service desk": {"models": "claude-sonnet-5-5", "prefix": "20k", "requests": "1000", "rewrites": "20"},
    "An agent on two models": {
        "models": "claude-sonnet-5-5,gpt-6.1-sol",
        "prefix": "20k",
        "requests": "200",
        "turns": "10",
        "growth": "1500",
    },
}
# The workload's messages begin with the name of the option, and some name others before their first comma.
_OPTION = re.compile("|".join(rf"\b{name.replace('_', '-')}\b" for name in FIELDS if name != "models"))


class Planned(NamedTuple):
    plan: Plan | None = None
    problems: Mapping[str, str] = {}  # by field


def planned(form: Mapping[str, str]) -> Planned:
    if not form.keys() & FIELDS.keys():
        return Planned()
    field = "currency"
    try:
        Converter(form["currency"])
        field = "models"
        return Planned(plan(read_workload(form)))
    except InputError as error:
        message = str(error)
    if option := _OPTION.match(message):
        field = option[0].replace("-", "_")
        names, comma, rest = message.partition(",")
        message = _OPTION.sub(_label, names, count=1 if " takes " in names else 0) + comma + rest
    elif "no tokens" in message:
        field = "prefix"
    return Planned(None, {field: message})


def _label(option: re.Match[str]) -> str:
    return f"“{FIELDS[option[0].replace('-', '_')].label}”"
