"""The manual and the examples of release 0.1.0, unedited, run against today's package."""

import hashlib
import multiprocessing
import os
import runpy
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
RELEASE = TESTS / "fixtures" / "release_0_1_0"
PAGES = [page for page in sorted(RELEASE.rglob("*.md")) if b"```python" in page.read_bytes()]
DESK = RELEASE / "examples" / "support_desk"

# By script: its arguments, and what it printed then.
EXAMPLES = {
    "search.py": (["Do we allow lambda?"], "Anything with a name is a def"),
    "writing.py": (["Call prior to noon."], "Call before noon."),
    "orchestrator.py": (["Seats at Globex?"], "Globex has 40 seats, according to contracts"),
    "assistant.py": (['Put "Dentist" on 2031-02-03 09:30'], "Saved the event as"),
    "specialist.py": (["Where is order 1043?"], "was delivered on Monday"),
    "plan_execute.py": (["2 desks and 11 lamps"], "Total: $564"),
    "prove_refunds.py": ([], "Proved for every model"),
    "support_desk/demo.py": ([], "$349.00"),
}
# By command: the arguments that follow the desk's team, and what it printed then.
COMMANDS = {
    "run": (["Where is order 1043?"], "1043"),
    "graph": ([], "billing"),
    "check": ([], "issue_refund"),
    "compare": (["--rearrange", "--cases", DESK / "cases.csv"], "pass rate"),
}


def play(script, arguments, folder):
    """What `python SCRIPT ARGUMENTS` does in `folder`, with all output kept in a file there."""
    os.chdir(folder)
    output = os.open("output", os.O_WRONLY | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.dont_write_bytecode = True
    sys.argv = [str(word) for word in (script, *arguments)]
    sys.path.insert(0, str(script.parent))
    runpy.run_path(str(script), run_name="__main__")


@pytest.fixture
def python(tmp_path):
    """Runs a script in its own process, forked from one that has done the slow imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["batonpass.cli", "batonpass.testing", "openai", "pytest"])

    def run(script, *arguments):
        process = context.Process(target=play, args=(script, arguments, tmp_path))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return process.exitcode, (tmp_path / "output").read_text(encoding="utf-8")

    return run


def test_the_release_is_unedited():
    digest = hashlib.sha256()
    for file in sorted(RELEASE.rglob("*.*")):
        if file.suffix != ".pyc":
            digest.update(file.relative_to(RELEASE).as_posix().encode() + file.read_bytes())
    assert digest.hexdigest() == "a64b02a9886ccb53cac96fb04eb17fc237acab99ba0eb2fa17351d512da3748f"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_released_manual_runs(page, python):
    code, output = python(TESTS / "test_docs.py", page)
    if code and page.name == "intent.md" and "huggingface_hub" in output:
        pytest.skip("the embedding model cannot be downloaded")
    assert code == 0, output


@pytest.mark.parametrize("script", EXAMPLES)
def test_a_released_example_gives_the_same_answer(script, python):
    arguments, expected = EXAMPLES[script]
    code, output = python(RELEASE / "examples" / script, *arguments)
    assert code == 0 and expected in output, output


@pytest.mark.parametrize("command", COMMANDS)
def test_the_command_line_takes_the_released_team(command, python, tmp_path):
    arguments, expected = COMMANDS[command]
    script = tmp_path / "command.py"
    script.write_text("from batonpass.cli import main\nmain()\n")
    code, output = python(script, command, DESK / "team.py", *arguments)
    assert code == 0 and expected in output, output
