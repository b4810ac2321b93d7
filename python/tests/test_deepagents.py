import asyncio

import deepagents
import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests
from rig import ROOT, eventually, is_running

from devgate.deepagents import DevgateSandbox

RELATIVE = "it wants relative paths; DeepAgents 0.7 needs absolute ones, or its deny rules do not apply"
# What langchain-tests 1.1.9 expects and DeepAgents 0.7 forbids. They pass with 0.6.
OUTDATED = {
    "test_glob": RELATIVE,
    "test_glob_basic_pattern": RELATIVE,
    "test_glob_hidden_files_explicitly": RELATIVE,
    "test_glob_with_character_class": RELATIVE,
    "test_glob_with_question_mark": RELATIVE,
    "test_glob_with_directories": "it wants folders; DeepAgents 0.7 matches only files",
    "test_write_existing_file_fails": "it wants a refusal; DeepAgents 0.7 tells the model that a write replaces",
}


class TestLangChainsSuite(SandboxIntegrationTests):
    @pytest.fixture(autouse=True)
    def outdated(self, request):
        if request.node.name in OUTDATED and not deepagents.__version__.startswith("0.6."):
            request.applymarker(pytest.mark.xfail(reason=OUTDATED[request.node.name], raises=AssertionError))

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, unprivileged):
        return DevgateSandbox(unprivileged)


def test_glob_and_write_do_what_deepagents_now_asks(box):
    sandbox = DevgateSandbox(box)
    box.run("mkdir -p /tmp/glob/dir1; cd /tmp/glob; touch a1 a2 a33 .a")
    for pattern, names in {"*": "a1 a2 a33", "a?": "a1 a2", "a[13]": "a1", ".*": ".a"}.items():
        found = sorted(match["path"] for match in sandbox.glob(pattern, "/tmp/glob").matches)
        assert found == [f"/tmp/glob/{name}" for name in names.split()]
    assert sandbox.write("/tmp/glob/a1", "replaced").error is None
    assert box.read("/tmp/glob/a1") == b"replaced"


def test_an_agent_analyses_an_uploaded_file(client, model, example, tmp_path):
    script = (
        "import collections, csv\n"
        "totals = collections.Counter()\n"
        "for row in csv.DictReader(open('sales.csv')):\n"
        "    totals[row['product']] += int(row['units']) * float(row['price'])\n"
        "for product, total in totals.most_common():\n"
        "    print(f'| {product} | {total:.2f} |')\n"
    )
    model.steps = [
        ("read_file", {"file_path": "/workspace/sales.csv"}),
        ("write_file", {"file_path": "/workspace/total.py", "content": script}),
        ("execute", {"command": "python3 total.py | tee report.md"}),
        "Gadgets earn most.",
    ]
    before = len(client.boxes())
    said = example("deepagents/analyse.py", ROOT / "examples/deepagents/sales.csv", tmp_path / "report.md")

    assert said == "Gadgets earn most.\n"
    assert (tmp_path / "report.md").read_text() == "| gadget | 310.00 |\n| widget | 105.00 |\n| gizmo | 77.00 |\n"
    read, _, ran = model.tool_outputs()
    assert "2026-02-14,gizmo" in read and "| gadget | 310.00 |" in ran
    assert len(client.boxes()) == before


def test_the_model_is_told_of_stderr_and_of_a_timeout(box):
    sandbox = DevgateSandbox(box, timeout=1)
    failed = sandbox.execute("printf out; echo err >&2; exit 3", timeout=0)
    assert (failed.output, failed.exit_code) == ("out\nerr\n", 3)
    late = sandbox.execute("sleep 7004")
    assert late.exit_code == 124 and "timed out after 1 s" in late.output


def test_an_edit_may_be_longer_than_a_command_line(box):
    sandbox, text = DevgateSandbox(box), "я" * 24_000
    box.write("long", "old")
    assert sandbox.edit("/workspace/long", "old", text).error is None
    assert box.read("long").decode() == text


async def test_cancelling_kills_the_command(box):
    running = asyncio.create_task(DevgateSandbox(box).aexecute("sleep 7005"))
    await asyncio.to_thread(eventually, lambda: is_running(box, "sleep 7005"))
    running.cancel()
    await asyncio.to_thread(eventually, lambda: not is_running(box, "sleep 7005"))
