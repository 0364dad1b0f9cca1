"""How `fuzz.py` shortens and changes its inputs."""

import json
import random
import re
from contextlib import suppress
from itertools import islice

import atheris

NUMBERS = [0, 1, -1, 0.5, 2**31, 10**15, 2**63, 10**30, 1e308, 1e-308, 9_999_999_999, 253402300799]
TIMES = [f"{day}T00:00:00Z" for day in ("0001-01-01", "1970-01-01", "2286-01-01", "9999-12-31")]
TEXTS = ["", " ", "NaN", "1e999999", "\0", "\ud800", "é\U0001f600", "(", "=1+1", "x" * 3000, *TIMES]
DEEP = json.loads("[" * 300 + "]" * 300)
ODD = [*NUMBERS, *TEXTS, None, True, float("nan"), [], {}, [[]], [None], [{}], {"type": {}}, DEEP]
WORD = re.compile(rb'"[^"\n]{0,60}"|[\w.:+-]+')


def shortened(value):
    if isinstance(value, dict):
        return {key: shortened(inner) for key, inner in islice(value.items(), 40)}
    if isinstance(value, list):
        return [shortened(inner) for inner in value[:12]]
    return value[:300] if isinstance(value, str) else value


def mutate(data, longest, seed):
    """Mostly one value of one JSON record; else one word; else raw bytes."""
    random.seed(seed)
    lines = data.split(b"\n")
    number = random.randrange(len(lines))
    with suppress(ValueError, RecursionError):
        if random.random() < 0.7:
            lines[number] = json.dumps(changed(json.loads(lines[number]))).encode()
            return b"\n".join(lines)[:longest]
    if random.random() < 0.8 and (words := list(WORD.finditer(data))):
        word = random.choice(words)
        new = random.choice([json.dumps(random.choice(ODD)).encode(), random.choice(words)[0], b'"\xff"'])
        return (data[: word.start()] + new + data[word.end() :])[:longest]
    return atheris.Mutate(data, longest)


def changed(value):
    if isinstance(value, dict | list) and value and random.random() < 0.93:
        keys = list(value) if isinstance(value, dict) else range(len(value))
        key = random.choice(keys)
        if random.random() < 0.05:
            del value[key]
        else:
            value[key] = changed(value[key])
        return value
    if isinstance(value, str) and (words := list(WORD.finditer(text := value.encode(errors="replace")))[1:]):
        word, new = random.choice(words), json.dumps(random.choice(ODD)).encode()
        return random.choice([(text[: word.start()] + new + text[word.end() :]).decode(), *TEXTS[5:7]])
    return random.choice(NUMBERS if isinstance(value, int) and random.random() < 0.6 else ODD)
