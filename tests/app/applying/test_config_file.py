"""Whatever the layout, a change adds only itself, and undoing it restores every byte."""

import json
import tomllib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cachebill.app.applying.config_file import ConfigFile
from cachebill.core.errors import InputError

many = settings(max_examples=150, suppress_health_check=list(HealthCheck))
GAPS = ["", "", " ", "\n", "\n  ", "\n\n\t", ' // a "note", }\n', " /* , ] */ "]
scalars = st.sampled_from([1, 2.5, True, None, "", "Read", "a//b", '"}/*', "é\\"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text("ab{"), inner), max_leaves=5
)
known = {
    "window": scalars,
    "env": st.fixed_dictionaries({}, optional={"KEY": scalars, "SEARCH": scalars}),
    "permissions": st.fixed_dictionaries(
        {}, optional={"deny": st.lists(scalars, max_size=3), "allow": values}
    ),
    "other": values,
}
CHANGE = {"window": 183000, "env": {"SEARCH": "true"}, "permissions": {"deny": ["Read", "Grep"]}}


def written(value, random):
    """JSON with comments, trailing commas and any spacing."""

    def gap():
        return random.choice(GAPS)

    if not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        ends, members = (
            "{}",
            [f"{json.dumps(key)}{gap()}:{gap()}{written(one, random)}" for key, one in value.items()],
        )
    else:
        ends, members = "[]", [written(one, random) for one in value]
    comma = random.choice(["", "", ","]) if members else ""
    return ends[0] + ",".join(gap() + member + gap() for member in members) + comma + gap() + ends[1]


def changed_and_undone(path, text, change):
    path.write_bytes(text.encode())
    file = ConfigFile(path)
    edits = file.change(change)
    file.save()
    file, changed = ConfigFile(path), path.read_bytes().decode()
    after = file.values
    assert file.change(change) == [] and file.undo(edits) == []
    file.save()
    return changed, after, path.read_bytes().decode()


@many
@given(
    st.fixed_dictionaries({}, optional=known), st.randoms(), st.sampled_from(["\n", "\r\n"]), st.booleans()
)
def test_json(home, before, random, newline, has_mark):
    text = ("\ufeff" if has_mark else "") + (written(before, random) + random.choice(GAPS)).replace(
        "\n", newline
    )
    changed, after, undone = changed_and_undone(home / "settings.json", text, CHANGE)
    permissions = before.get("permissions", {})
    denied = permissions.get("deny", [])
    assert after == before | {
        "window": 183000,
        "env": before.get("env", {}) | {"SEARCH": "true"},
        "permissions": permissions
        | {"deny": denied + [one for one in ("Read", "Grep") if one not in denied]},
    }
    assert [changed.count(note) for note in ("note", "*/")] == [text.count(note) for note in ("note", "*/")]
    assert undone == text


ROOT = [
    "# limit = 1",
    "",
    "model   =  'gpt-5.5' # mine",
    "limit = 200_000 # too high?",
    'notes = """\n[x]\n"""',
]
TABLES = [
    "[profiles.fast]\nlimit = 5",
    '# where\n[projects."/a b"]\n  trust_level = "trusted"\n',
    "[[skills.config]]\npath = 'a'",
    "[mcp_servers.other]\ncommand = 'b'",
    "[mcp_servers.docs.env]\nKEY = 'secret'",
]
SERVERS = [
    "[mcp_servers.docs]\ncommand = 'a' # local",
    "[mcp_servers.docs]\ndisabled_tools = []\ncommand = 'a'\n",
    "[mcp_servers.docs]\ndisabled_tools = ['x', 'y'] # slow\n",
    "[mcp_servers.docs]\ndisabled_tools = [\n  'x', # slow\n]\n",
]


@many
@given(
    st.lists(st.sampled_from(ROOT), unique=True),
    st.lists(st.sampled_from(TABLES), unique=True),
    st.sampled_from(SERVERS),
    st.integers(0, 5),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "#:schema config.json\n"]),
    st.booleans(),
)
def test_toml(home, root, tables, server, place, newline, directive, ends_line):
    plain = directive + "\n".join([*root, *tables[:place], server, *tables[place:]]) + "\n" * ends_line
    text, expected = plain.replace("\n", newline), tomllib.loads(plain) | {"limit": 90000}
    expected["mcp_servers"]["docs"].setdefault("disabled_tools", []).append("find")
    change = {"limit": 90000, "mcp_servers": {"docs": {"disabled_tools": ["find"]}}}
    changed, _, undone = changed_and_undone(home / "config.toml", text, change)
    assert tomllib.loads(changed) == expected and changed.count("#") == text.count("#")
    assert changed.startswith(directive.strip())
    assert undone == text


def test_a_new_key_is_written_like_its_neighbours(home):
    text = '{\n    "model": "opus" // mine\n}\n'
    changed, _, _ = changed_and_undone(home / "settings.json", text, {"window": 1})
    assert changed == '{\n    "model": "opus", // mine\n    "window": 1\n}\n'


def test_undoing_keeps_what_the_user_changed_since(home):
    path = home / "settings.json"
    edits = ConfigFile(path).change(CHANGE | {"ttl": "1h"})
    mine = {"window": 300000, "permissions": {"deny": ["Grep", "Bash", "Read"]}, "theme": "dark"}
    path.write_text(json.dumps(CHANGE | {"ttl": "1h"} | mine, indent=2))
    file = ConfigFile(path)
    assert [edit.key for edit in file.undo(edits)] == [("window",)]
    assert file.values == mine | {"permissions": {"deny": ["Bash"]}}


@pytest.mark.parametrize("content", [b'{"a": ', b"[]", b'{"env": 3}', b'{"window": []}', b'{"a": "\xff"}'])
def test_a_file_that_does_not_fit_is_refused(home, content):
    (home / "settings.json").write_bytes(content)
    with pytest.raises(InputError, match="left as it is"):
        ConfigFile(home / "settings.json").change(CHANGE)


def test_links_and_modes_stay_and_a_concurrent_change_is_not_overwritten(home):
    real, link = home / "dotfiles.json", home / "settings.json"
    real.write_text("{}")
    real.chmod(0o640)
    link.symlink_to(real)
    first, second = ConfigFile(link), ConfigFile(link)
    first.change({"a": 1})
    first.save()
    with pytest.raises(InputError, match="in the meantime"):
        second.save()
    assert (link.is_symlink(), real.stat().st_mode & 0o777, real.read_text()) == (True, 0o640, '{"a": 1}')
