"""The tasks that `make test-model` gives a model."""

import shlex
from dataclasses import dataclass


@dataclass
class Task:
    name: str
    prompt: str
    files: dict[str, str]
    # Python that raises unless the task is done. It states no answer that could be copied in place of the work.
    check: str
    # A shell command that does the task. It proves that the check can pass, and no model sees it.
    solution: str

    def check_command(self):
        """The whole check is in the command, which the gateway holds, so no file of the box's is part of it.

        -I keeps the workspace from standing in for Python's own modules, and grep fails code that exits early.
        """
        code = f'import sys; sys.path.append(".")\n{self.check.strip()}\nprint("passed")'
        return f"python3 -I -B -c {shlex.quote(code)} | grep -x passed"


SALES = "product,amount\ntea,3\ncoffee,10\ntea,4\ncocoa,25\ncoffee,1\ntea,12\n"
LOG = "".join(f"{'ERROR' if n % 7 == 3 else 'INFO'} request {n}\n" for n in range(60))
SETTINGS = "[server]\nhost = localhost\nport = 8080\n\n[cache]\nsize = 8080\n"

TASKS = [
    Task(
        "create-file",
        "Create the file hello.txt with one line: Hello, world",
        {},
        'assert open("hello.txt").read().strip() == "Hello, world", "hello.txt has other text"',
        "echo 'Hello, world' > hello.txt",
    ),
    Task(
        "write-function",
        "Write the file words.py with a function count_words(text) that returns the number of words in text.",
        {},
        """
from words import count_words
for text, count in ("", 0), ("one", 1), (" a  b\\nc ", 3):
    assert count_words(text) == count, f"count_words({text!r}) is {count_words(text)!r}"
""",
        "echo 'def count_words(text): return len(text.split())' > words.py",
    ),
    Task(
        "calculator",
        "One function in calculator.py gives wrong results. Find the bug and fix it.",
        {
            "calculator.py": "def add(a, b):\n    return a + b\n\n\ndef subtract(a, b):\n    return b - a\n\n\n"
            "def multiply(a, b):\n    return a * b\n"
        },
        """
from calculator import add, subtract, multiply
for a, b in (7, 2), (-3, 5):
    for f, right in (add, a + b), (subtract, a - b), (multiply, a * b):
        assert f(a, b) == right, f"{f.__name__}({a}, {b}) is {f(a, b)}"
""",
        "sed -i 's/b - a/a - b/' calculator.py",
    ),
    Task(
        "csv-report",
        "Total the amounts in sales.csv by product. Write report.txt with one line for each product, like `milk: 5`.",
        {"sales.csv": SALES},
        f"""
totals = {{}}
for row in {SALES!r}.split()[1:]:
    product, amount = row.split(",")
    totals[product] = totals.get(product, 0) + int(amount)
rows = [line.split(":") for line in open("report.txt") if line.strip()]
assert sorted((p.strip(), float(n)) for p, n in rows) == sorted(totals.items()), "report.txt has wrong totals"
""",
        """awk -F, 'NR > 1 { sum[$1] += $2 } END { for (p in sum) print p ": " sum[p] }' sales.csv > report.txt""",
    ),
    Task(
        "edit-in-place",
        "In settings.ini, change the server's port from 8080 to 9090. Leave the rest of the file as it is.",
        {"settings.ini": SETTINGS},
        f"""
right = {SETTINGS!r}.replace("8080", "9090", 1)
assert open("settings.ini").read().strip() == right.strip(), "settings.ini must differ in the port, and only there"
""",
        "sed -i '/^port/s/8080/9090/' settings.ini",
    ),
    Task(
        "count-lines",
        "Count the lines of app.log that contain ERROR, and write that number to count.txt.",
        {"app.log": LOG},
        'assert int(open("count.txt").read()) == sum(n % 7 == 3 for n in range(60)), "count.txt has a wrong number"',
        "grep -c ERROR app.log > count.txt",
    ),
    Task(
        "move-file",
        "Move notes.txt into a new folder named archive.",
        {"notes.txt": "Call the printer on Monday.\n"},
        """
import os
assert not os.path.exists("notes.txt"), "notes.txt is still in its old place"
assert open("archive/notes.txt").read() == "Call the printer on Monday.\\n", "the notes have changed"
""",
        "mkdir archive && mv notes.txt archive",
    ),
    Task(
        "syntax-error",
        "`python3 greet.py` fails. Fix greet.py.",
        {"greet.py": 'def greet(name)\n    return "Hello, " + name\n\n\nprint(greet("Ada"))\n'},
        """
from greet import greet
assert greet("Bo") == "Hello, Bo", f"greet returns {greet('Bo')!r}"
""",
        "sed -i '1s/$/:/' greet.py",
    ),
    Task(
        "rename",
        "Rename the function calc to area, in shapes.py and in main.py.",
        {
            "shapes.py": "def calc(width, height):\n    return width * height\n",
            "main.py": "from shapes import calc\n\n\ndef floor():\n    return calc(3, 4)\n",
        },
        """
import shapes
assert not hasattr(shapes, "calc"), "shapes.py still has calc"
import main
assert shapes.area(2, 5) == 10 and main.floor() == 12 and "area" in open("main.py").read(), "area is not in use"
""",
        "sed -i s/calc/area/ shapes.py main.py",
    ),
    Task(
        "find-and-fix",
        "One file under src sets MAX_RETRIES. Find it, and set MAX_RETRIES to 5.",
        {
            "src/app.py": 'NAME = "demo"\n',
            "src/net/client.py": "TIMEOUT = 30\n",
            "src/net/policy.py": "BACKOFF = 2\nMAX_RETRIES = 3\n",
        },
        """
import glob, runpy
found = [v for path in glob.glob("src/**/*.py", recursive=True) if "MAX_RETRIES" in (v := runpy.run_path(path))]
assert [(v["MAX_RETRIES"], v.get("BACKOFF")) for v in found] == [(5, 2)], "MAX_RETRIES is not 5, or more has changed"
""",
        "sed -i 's/= 3/= 5/' src/net/policy.py",
    ),
]
