"""Each remedy is followed to the letter, and the reference cache bills the result."""

import json
import random
import re

import pytest
from support.reference_cache import (
    ANTHROPIC,
    GEMINI,
    OPENAI,
    OPENAI_OLD,
    Ask,
    bill,
    exchanges,
    tool,
    words,
    write_log,
)
from support.scenarios import RULES, conversation, interleaved

import cachebill

HOSTS = (ANTHROPIC, OPENAI, OPENAI_OLD, GEMINI)
every_host = pytest.mark.parametrize("host", HOSTS, ids=lambda host: host.model)
HANDBOOK = words(7000, "handbook")


@pytest.fixture
def audit(cli, home):
    """The one finding. For one host, the ledger must confirm it from fingerprints."""

    def read(host, asks):
        log = write_log(home / "log.jsonl", host, asks)
        (finding,) = cachebill.audit(log).findings
        if host is not ANTHROPIC:
            return finding
        for number, line in enumerate(log.read_text().splitlines()):  # no import sees two texts
            (home / "one.jsonl").write_text(line)
            assert cli("import", home / "one.jsonl").exit_code == 0, number
        stored = json.loads(cli("audit", "--json").stdout)
        assert float(stored["saving_usd"]) == pytest.approx(float(finding.saving_usd), rel=0.1)
        return finding

    return read


def assert_delivers(finding, host, bad, good):
    assert float(finding.saving_usd) == pytest.approx(float(bill(host, bad) - bill(host, good)), rel=0.1)


def on_blocks(host, *blocks):
    return dict.fromkeys(blocks, host.seconds) if host.family != "auto" else {}


@every_host
@pytest.mark.parametrize("passages", [300, 9000])
def test_a_handbook_between_a_name_and_passages_goes_first(audit, host, passages):
    own = [(words(80, ("name", n)), words(passages, ("passages", n))) for n in range(8)]
    bad = [
        Ask(30 * n, (f"{a} {HANDBOOK} {b}",), ("Why?",), marks=on_blocks(host, 0))
        for n, (a, b) in enumerate(own)
    ]
    good = [ask.but(system=(HANDBOOK, f"{a} {b}")) for ask, (a, b) in zip(bad, own, strict=True)]
    finding = audit(host, bad)
    assert (finding.cause, finding.calls) == ("shared_text_late", 7)
    assert_delivers(finding, host, bad, good)


@every_host
def test_each_document_goes_before_its_questions_wherever_it_stands(home, host):
    pairs = [(words(100, n), words(7000, ("document", n % 2))) for n in range(10)]
    bad = [
        Ask(20 * n, ("Answer.",), ((question, text) if n % 3 else f"{question} {text}",))
        for n, (question, text) in enumerate(pairs)
    ]
    good = [
        ask.but(turns=((text, question),), marks=on_blocks(host, 1))
        for ask, (question, text) in zip(bad, pairs, strict=True)
    ]
    log = cachebill.audit(write_log(home / "log.jsonl", host, bad))
    assert {finding.cause for finding in log.findings} == {"shared_text_late"}
    assert_delivers(log, host, bad, good)


@every_host
def test_a_contract_in_the_system_prompt_or_the_message_is_one_finding(audit, host):
    briefs = [words(120, ("brief", n)) for n in range(8)]
    bad = [
        Ask(20 * n, (f"{brief} {HANDBOOK}",), ("Go.",)) if n % 2 else Ask(20 * n, (brief,), (HANDBOOK,))
        for n, brief in enumerate(briefs)
    ]
    good = [Ask(20 * n, (HANDBOOK,), (brief,), marks=on_blocks(host, 0)) for n, brief in enumerate(briefs)]
    assert_delivers(audit(host, bad), host, bad, good)


@every_host
def test_a_growing_record_loses_its_counter_and_is_split(audit, host):
    entries = [words(1200, ("entry", n)) for n in range(10)]
    steps = [(f"Step {n} of 10: {words(60, n)}", entries[: n + 1]) for n in range(10)]
    marks = on_blocks(host, 0, -1)
    bad = [
        Ask(20 * n, (RULES,), (" ".join([top, *record]),), marks=marks)
        for n, (top, record) in enumerate(steps)
    ]
    good = [
        ask.but(turns=((*record, top),), marks=on_blocks(host, 0, -2))
        for ask, (top, record) in zip(bad, steps, strict=True)
    ]
    finding = audit(host, bad)
    assert ("of its own" in finding.fix) == (host.family != "auto")
    assert_delivers(finding, host, bad, good)


@every_host
@pytest.mark.parametrize("status_line", [False, True])
def test_a_sliding_window_is_cut_in_batches_of_the_advised_size(audit, host, status_line):
    whole = conversation(host, 22, size=300)

    def sent(ask, turns):
        if not status_line:
            return ask.but(turns=turns)
        return ask.but(turns=(*turns[:-1], (turns[-1], f"Status {ask.at}")), marks=on_blocks(host, 0, -2))

    bad = [sent(ask, ask.turns[-17:]) for ask in whole]
    finding = audit(host, bad)
    limit, target = (int(number.replace(",", "")) for number in re.findall(r"\d[\d,]+\d", finding.fix))
    assert limit <= 6000 + 17 * 300 + 5  # the most that they sent
    start, good = 0, []
    for ask in whole:
        if 6000 + 300 * len(ask.turns[start:]) > limit:
            while 6000 + 300 * len(ask.turns[start:]) > target:
                start += 2
        good.append(sent(ask, ask.turns[start:]))
    assert_delivers(finding, host, bad, good)


@every_host
def test_a_shuffled_list_is_sorted(audit, host):
    skills = [f"- {words(100, n)}" for n in range(8)]

    def listed(seed):
        return ("\n".join([RULES[:4000], *random.Random(seed).sample(skills, 8), RULES[4000:]]),)

    good = conversation(host, system=listed(0))
    bad = [ask.but(system=listed(n)) for n, ask in enumerate(good)]
    finding = audit(host, bad)
    assert finding.fix.startswith("Sort the list")
    assert_delivers(finding, host, bad, good)


@pytest.mark.parametrize("host", [ANTHROPIC, OPENAI_OLD], ids=lambda host: host.model)
@pytest.mark.parametrize("pasted", [False, True])
def test_a_summary_request_joins_its_conversation(audit, host, pasted):
    *asks, last = conversation(host, 12, tools=(tool("find"),))
    turns = (*last.turns[:-1], "Summarise all this.")
    bad = last.but(
        tools=(), system=("You summarise.",), turns=("\n".join(turns),) if pasted else turns, marks={}
    )
    finding = audit(host, [*asks, bad])
    assert "its tools and system prompt" in finding.fix or "own tools and system prompt" in finding.fix
    assert_delivers(finding, host, [*asks, bad], [*asks, last.but(turns=turns, marks=on_blocks(host, 1, -3))])


def test_a_marker_moves_off_a_status_line(audit):
    good = [
        ask.but(turns=(*ask.turns[:-1], (ask.turns[-1], f"{n} steps left")), marks={0: 300, -2: 300})
        for n, ask in enumerate(conversation(ANTHROPIC))
    ]
    bad = [ask.but(marks={0: 300, -1: 300}) for ask in good]
    finding = audit(ANTHROPIC, bad)
    assert "before the throw-away message" in finding.fix
    assert_delivers(finding, ANTHROPIC, bad, good)


@pytest.mark.parametrize("seed", range(8))
def test_passages_that_recur_by_chance_are_healthy(home, seed):
    host = ANTHROPIC
    choose, library = random.Random(seed), [words(700, ("passage", n)) for n in range(25)]
    asks = [
        Ask(
            10 * n,
            (RULES,),
            (" ".join([words(20, n), *choose.sample(library, 4)]),),
            marks=on_blocks(host, 0),
        )
        for n in range(40)
    ]
    chats = [conversation(host, 4, name=n, start=100 * n + 3) for n in range(3)]
    assert cachebill.audit(write_log(home / "log.jsonl", host, interleaved(asks, *chats))).findings == []


@every_host
@pytest.mark.parametrize("faults", ["tools clock", "clock window", "tools clock window"])
def test_a_fault_behind_another_joins_its_finding(home, cli, host, faults):
    tools = [tool(name, 100) for name in "abcde"]
    healthy = conversation(host, 14, size=600, tools=tuple(tools), system=(f"Today. {RULES}",))
    whole = [ask.but(turns=ask.turns[-13:]) if "window" in faults else ask for ask in healthy]
    bad = [
        ask.but(
            tools=(*tools[n % 5 :], *tools[: n % 5]) if "tools" in faults else ask.tools,
            system=(f"10:{n + 10}:{59 - n} {RULES}",),
        )
        for n, ask in enumerate(whole)
    ]
    log = write_log(home / "log.jsonl", host, bad)
    result = cachebill.audit(log)
    advice = " ".join(finding.fix for finding in result.findings)
    assert "Move the changing value" in advice and ("Sort the tools" in advice) == ("tools" in faults)
    good, start = whole, 0
    if sizes := re.findall(r"pass ([\d,]+) .* under ([\d,]+)", advice):
        limit, target = (int(size.replace(",", "")) for size in sizes[0])
        good = []
        for ask in healthy:
            if 6600 + 600 * len(ask.turns[start:]) > limit + 100:
                while 6600 + 600 * len(ask.turns[start:]) > target:
                    start += 2
            good.append(ask.but(turns=ask.turns[start:]))
    assert_delivers(result, host, bad, good)
    assert cli("check", log).exit_code == 1


@pytest.mark.parametrize("left", [1, 30], ids=["placeholder", "first words"])
def test_results_are_pruned_in_batches_of_the_advised_size(home, left):
    results = [words(900, ("result", n)) for n in range(30)]

    def sent(step, pruned):
        turns = ["Fix the build."]
        for n, result in enumerate(results[:step]):
            turns += [words(20, n), " ".join(result.split()[:left]) if n < pruned else result]
        return Ask(20 * step, (RULES,), tuple(turns), marks=on_blocks(ANTHROPIC, 0, -1))

    def size(ask):
        return sum(len(block.split()) for block in ask.blocks())

    bad = [sent(step, step - 10) for step in range(31)]
    lines = list(exchanges(ANTHROPIC, bad))
    for line in lines:
        for number, message in enumerate(line["request"]["messages"][2::2]):
            (part,) = message["content"]
            part.update(type="tool_result", tool_use_id=str(number), content=part.pop("text"))
    (home / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (finding,) = cachebill.audit(home / "log.jsonl").findings
    limit, target = (int(number.replace(",", "")) for number in re.findall(r"\d[\d,]+\d", finding.fix))
    pruned, good = 0, []
    for step in range(31):
        if size(sent(step, pruned)) > limit:
            while size(sent(step, pruned)) > target:
                pruned += 1
        good.append(sent(step, pruned))
    assert_delivers(finding, ANTHROPIC, bad, good)
