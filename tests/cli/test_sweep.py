from pathlib import Path

import anyio

from batonpass import SQLiteStore
from tests.support.command_line import write_team
from tests.support.operating import Shop, crash

TEAM = "from tests.support.operating import Shop\nteam = Shop().runner"


def test_sweep_finishes_what_the_log_lists_as_crashed(batonpass):
    anyio.run(crash, Shop(SQLiteStore("shop.db")).runner, "pay", "c")
    assert "crashed" in batonpass("log", "--db", "shop.db").out
    sweep = ("sweep", write_team(TEAM), "--db", "shop.db")
    assert batonpass(*sweep).out == "c: replied\n"
    assert batonpass(*sweep).out == "Nothing needed sweeping.\n"


def test_sweep_needs_a_store_that_exists(batonpass):
    assert "--db FILE" in batonpass("sweep", write_team(TEAM)).error
    assert "typo.db" in batonpass("sweep", "team.py", "--db", "typo.db").error
    assert not Path("typo.db").exists()
