"""Conversations that were held elsewhere."""

import csv
import json

import pytest

import evenhand
from evenhand import InputError, Recipe
from tests.conversations.shop import SHOP

REFUND = {"role": "assistant", "tool_calls": [{"function": {"name": "refund", "arguments": '{"order_id": "A1"}'}}]}
TOLD = {"role": "assistant", "content": [{"type": "text", "text": "It is $25."}]}
LEFT = {"role": "user", "content": "###STOP###"}


async def replayed(folder, conversations):
    with (folder / "talks.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("Task ID", "Messages"), *(("refund", json.dumps(one)) for one in conversations)])
    settings = {"agent": f"replay:{folder / 'talks.csv'}", "include": ("refund",), "k": len(conversations)}
    return await evenhand.run(Recipe(benchmark=SHOP, out=folder / "run", **settings))


async def test_only_words_to_the_user_and_calls_before_the_end_count(tmp_path):
    claimed = {"role": "tool", "content": "Refunded 25."}
    run = await replayed(tmp_path, [[REFUND, TOLD, LEFT], [TOLD, LEFT, REFUND], [REFUND | TOLD, claimed], []])
    checks = [[check.status for check in unit.checks] for unit in run.units()]
    assert checks == [["PASS", "PASS"], ["FAIL", "PASS"], ["PASS", "FAIL"], ["FAIL", "FAIL"]]


@pytest.mark.parametrize(
    "cell", ["Hello", [{"role": "robot"}], [{"role": "assistant", "content": [{"type": "tool_use"}]}]]
)
async def test_another_form_is_refused_and_not_read_as_doing_nothing(tmp_path, cell):
    with pytest.raises(InputError, match=r"line 2: this is no list of messages"):
        await replayed(tmp_path, [cell])
