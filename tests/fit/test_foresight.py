"""What a loop's code does at a later step is foreseen. Running the loop says whether that was right."""

import json
import random
import textwrap

import pytest
from harness import conda, programs

TESTS = [
    "{n} % {a} == 0",
    "not ({n} + 1) % {a}",
    "{n} == config.late",
    "{n} >= {a} and {n} % 7 == 0",
    "{n} > int(0.5 * options['length']) and work is not None",
    "config.is_off or {n} // {a} == 1",
    "{a} < {n} < {a} + 5 and bool(work)",
    "[0, 1, 0][bisect.bisect(({a}, 5000), {n})]",
    "min(2**{n}, 2**{a}) == 2**{a}",
    "min({n}, 900) == len(rows) - 1",
]
PLACES = [
    "if {test}:\n    work()",
    "if not ({test}):\n    pass\nelse:\n    work()",
    "if not ({test}):\n    continue\nwork()",
    "if not config.is_off:\n    with open(__file__):\n        if {test}:\n            work()",
    "work() if {test} else None",
    "waits = not ({test})\nif not waits:\n    work()",
    "helper({n})",
    "config.method(count={n})",
    "config(count={n})",
]
LOOPS = {
    "i": "for i in range(1000):",
    "k": "for k in range(1, 300):",
    "j": "for j, _ in enumerate([0] * 1000, 1):",
    "config.count": "while config.count < 2000:\n    config.count += 2",
}
PROGRAM = """
import bisect
class Config:
    count, late, is_off = 0, {late}, False
    def method(self, count):
        if {inner}:
            work()
    forward = __call__ = method
def helper(given):
    count = given
    if not ({inner}):
        return
    work()
config, options, rows = Config(), dict(length={late}), [0] * ({late} + 1)
def main():
{loop}
main()
"""


@pytest.fixture(params=["3.9", "3.12", "3.14"])
def python(request):
    return conda.python(request.param)


def program(draw):
    counter, header = draw.choice(list(LOOPS.items()))
    test, a = draw.choice(TESTS), 2 * draw.randint(4, 300) + 1
    body = "step()\n" + draw.choice(PLACES).format(test=test.format(n=counter, a=a), n=counter)
    loop = textwrap.indent(f"{header}\n{textwrap.indent(body, '    ')}", "    ")
    return PROGRAM.format(late=2 * draw.randint(4, 300), inner=test.format(n="count", a=a), loop=loop)


def test_a_statement_is_foreseen_at_the_step_where_it_first_runs(gpualloc, python):
    draw, files = random.Random(1), [gpualloc.folder / f"loop{index}.py" for index in range(300)]
    for file in files:
        file.write_text(program(draw))
    results = json.loads(gpualloc.run(python, programs.path("fit/foresight.py"), *files).stdout)
    for file, (foreseen, ran) in zip(files, results, strict=True):
        assert foreseen == (ran[0] if ran and ran[0] > 50 else None), file.read_text()


def test_reading_a_function_keeps_none_of_its_values_alive_and_changes_none(gpualloc, python):
    file = gpualloc.folder / "keeps.py"
    file.write_text("""
import gc, weakref
from gpualloc_sim import schedule, source
gc.disable()
def use(tensor, count):
    if count > 5 and tensor.missing:
        tensor.add(1)
def frees():
    tensor = set(range(1000))
    alive = weakref.ref(tensor)
    for outer in range(9):
        for count in range(2):
            use(tensor, count + outer)
            assert schedule.repeated(source.running()).places
            loops = schedule.OuterLoops()
            assert "keeps.py:7" in loops.later_round() and loops.sequel()
        break
    use(tensor, 0), tensor.clear()
    del tensor
    assert alive() is None
def keeps(rate=1):
    config = locals()
    source.running()
    assert config["rate"] == 1
frees(), keeps()
""")
    gpualloc.run(python, file)
