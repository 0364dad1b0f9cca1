"""`cachebill run`, as a process with real children."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest
from support.live import ASK, eventually, stored

from cachebill.live.adapters import libraries
from cachebill.live.proxy.upstreams import find_upstreams
from cachebill.live.run.child import TRIGGERS

RUN = [sys.executable, "-m", "cachebill", "run"]
ASKING = f"""
import json, os, urllib.request
def ask():
    url = os.environ["ANTHROPIC_BASE_URL"]
    urllib.request.urlopen(url + "/v1/messages", json.dumps({ASK}).encode()).read()
    return url
"""


def run(*arguments, **variables):
    command = [*RUN, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=90)


def test_python_its_children_and_other_programs_each_count_once(home, provider, cli):
    (home / "asking.py").write_text(ASKING)
    # With -I, Python stands in for a program in another language.
    (home / "app.py").write_text(f"""
import multiprocessing, os, subprocess, sys
from asking import ask
if __name__ == "__main__":
    print(ask())
    os.mkdir("elsewhere")
    for method in ("fork", "spawn"):
        (child := multiprocessing.get_context(method).Process(target=ask)).start()
        child.join()
    other = [sys.executable, "-I", "-c", {ASKING + "ask()"!r}]
    subprocess.run(other, check=True)
    subprocess.run(other, check=True, env=dict(os.environ), cwd="elsewhere")
    import cachebill, httpx2
    client = cachebill.wrap(httpx2.Client(verify=False), tags={{"by": "wrap"}})
    client.post(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json={ASK})
    sys.exit(3)
""")
    options = ("--upstream", f"anthropic={provider.url}", "--tag", "app=shop", "--record", "calls.jsonl")
    result = run(*options, "--", sys.executable, "app.py")
    assert (result.returncode, result.stdout) == (3, provider.url + "\n"), result.stderr

    calls = stored()
    assert [call.site for call in calls] == ["asking.py:5"] * 3 + ["", "", "app.py:15"]
    assert {(call.provider, call.tags["app"], call.estimated) for call in calls} == {
        ("anthropic", "shop", False)
    }
    assert len((home / "calls.jsonl").read_text().splitlines()) == len(provider.received) == 6
    cost, advice = result.stderr.splitlines()
    assert cost.startswith(f"cachebill: 6 calls, {float(sum(call.cost_usd for call in calls)):.3g}"[:24])
    assert json.loads(cli(*advice.split("cachebill ")[1].split(), "--json").stdout)["total"]["calls"] == 6


def test_a_base_url_that_was_set_stays_the_destination_and_switches_apply(home, provider):
    long = ASKING.replace("'max_tokens'", f"'system': {'Answer from the handbook. ' * 400!r}, 'max_tokens'")
    (home / "app.py").write_text(long + "ask()")
    both = f"{sys.executable} app.py && {sys.executable} -I app.py"
    result = run("--optimize", "sh", "-c", both, ANTHROPIC_BASE_URL=f"{provider.url}/gateway")
    assert result.returncode == 0, result.stderr
    assert [request.path for request in provider.received] == ["/gateway/v1/messages"] * 2
    assert b"cache_control" in provider.received[-1].body and len(stored()) == 2


def test_upstreams_on_one_gateway_keep_their_own_providers(home, provider):
    asked = [
        ("/v1/messages", "claude-sonnet-4-5", "anthropic"),
        ("/v1/chat/completions", "gpt-5-mini", "openai"),
        ("/v1/chat/completions", "llama-3.3-70b", "127.0.0.1"),
        ("/groq/v1/chat/completions", "openai/gpt-oss-120b", "groq"),
        ("/own/v1/chat/completions", "gpt-5-mini", "127.0.0.1"),
    ]
    program = f"""
import json, urllib.request
for path, model, _ in {asked}:
    urllib.request.urlopen({provider.url!r} + path, json.dumps({ASK} | {{"model": model}}).encode()).read()
"""
    paths = {"anthropic": "", "openai": "/v1", "groq": "/groq/v1", "own": "/own"}
    run(
        *(f"--upstream={name}={provider.url}{path}" for name, path in paths.items()),
        sys.executable,
        "-c",
        program,
    )
    assert [call.provider for call in stored()] == [name for _, _, name in asked]


@pytest.mark.parametrize("end", ["os._exit(0)", "os.execlp('true', 'true')"])
def test_an_end_that_skips_exit_handlers_loses_no_call(provider, end):
    program = f"{ASKING}\nif os.fork(): os.wait()\nask(); {end}"
    result = run(sys.executable, "-c", program, ANTHROPIC_BASE_URL=provider.url)
    assert "cachebill: 2 calls," in result.stderr and len(stored()) == 2


def test_python_is_as_it_would_be_and_loads_little(home):
    (home / "own").mkdir()
    (home / "own/sitecustomize.py").write_text("print('own start-up')")
    program = "import os, sys; print('OPENAI_BASE_URL' in os.environ, 'msgspec' in sys.modules, input())"
    path = os.pathsep.join([str(home / "own"), os.environ.get("PYTHONPATH", "")])
    command = [*RUN, sys.executable, "-c", program]
    result = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, input=b"typed", capture_output=True
    )
    assert result.stdout.splitlines() == [b"own start-up"] * 2 + [b"False False typed"]
    assert b"saw no call" in result.stderr


def test_a_base_url_in_a_dotenv_file_is_not_hidden(home):
    (home / ".env.local").write_text("\ufeffOPENAI_BASE_URL=https://gateway.example/v1\r\n")
    (home / ".env.example").write_text("ANTHROPIC_BASE_URL=https://gateway.example")
    variables = run("env").stdout
    assert "\nOPENAI_BASE_URL=" not in variables and "\nANTHROPIC_BASE_URL=http://127.0.0.1:" in variables


def test_a_program_that_python_becomes_finds_the_proxy():
    launcher = "import os; os.execvpe('printenv', ['printenv', 'OPENAI_BASE_URL'], os.environ)"
    assert run(sys.executable, "-c", launcher).stdout.startswith("http://127.0.0.1:")


def test_a_row_stops_python_and_other_programs_together(home, provider, configure):
    configure('[[budgets]]\ntag = "app"\ndaily_usd = 0.001\nenforce = true')
    (home / "app.py").write_text(ASKING + "ask()")
    thrice = f"{sys.executable} app.py; {sys.executable} app.py; {sys.executable} -I app.py"
    errors = run("--tag", "app=shop", "sh", "-c", thrice, ANTHROPIC_BASE_URL=provider.url).stderr
    assert "the daily budget for app=shop" in errors and "HTTP Error 402" in errors
    assert len(provider.received) == 1 and "cachebill: 1 call," in errors


def test_every_hooked_module_starts_the_metering():
    assert {row[0] for row in libraries._HOOKS} | set(libraries._OVER_GRPC) <= set(TRIGGERS)


def test_a_program_that_begins_by_importing_cachebill_is_metered(home, provider):
    (home / "app.py").write_text(f"from cachebill import wrap\n{ASKING}ask()")
    assert "cachebill: 1 call," in run(sys.executable, "app.py", ANTHROPIC_BASE_URL=provider.url).stderr


def test_a_command_that_cannot_start_ends_as_in_a_shell(cli):
    result = cli("run", "--", "no-such-program")
    assert (result.exit_code, result.stderr) == (
        127,
        "Error: cannot run no-such-program: No such file or directory\n",
    )


COUNTING = """
import pathlib, signal, time
seen = []
for number in (signal.SIGINT, signal.SIGHUP):
    signal.signal(number, lambda number, _: (seen.append(number), pathlib.Path("seen").write_text(str(seen))))
pathlib.Path("seen").write_text("[]")
time.sleep(60)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says who sent a signal")
def test_each_signal_arrives_once_even_from_a_terminal(home):
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", *RUN, sys.executable, "-c", COUNTING]
    seen = home / "seen"
    with subprocess.Popen(command, stdin=terminal, stderr=subprocess.PIPE) as process:
        try:
            eventually(seen.exists, 30)
            os.write(keyboard, b"\x03")
            eventually(lambda: seen.read_text().startswith("[2"))
            process.send_signal(signal.SIGHUP)
            eventually(lambda: seen.read_text().endswith("1]"))
            process.send_signal(signal.SIGINT)
            eventually(lambda: seen.read_text().endswith("1, 2]"))
        finally:
            process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM and b"saw no call" in process.stderr.read()
    assert seen.read_text() == "[2, 1, 2]"
    os.close(keyboard), os.close(terminal)


@pytest.mark.parametrize("path", ["/messages", "/v1/messages"])
def test_anthropic_s_version_may_be_left_out(path):
    assert str(find_upstreams([])["anthropic"].url_for(path, "")) == "https://api.anthropic.com/v1/messages"
