"""Numbers, formulas, corrections and negations: the final answer is graded by its value, and is the span."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anchor_lens.data.extraction import key_phrase
from anchor_lens.data.grading import Grade, grade, verifier

PENS = "How many pens are in 3 packs of 4?"
seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def rows(table: str, width: int = 3) -> list[list[str]]:
    """Cells between bars, with ¶ for a line break. A missing last cell is the empty question."""
    lines = [[cell.strip().replace("¶", "\n") for cell in line.split(" | ")] for line in table.strip().splitlines()]
    return [[*cells, ""][:width] for cells in lines]


@pytest.mark.parametrize(
    ("reply", "gold", "question"),
    rows(r"""
        0.25 | 1/4
        1/4 | 0.25
        .5 | 1/2
        The answer is .5 | 1/2
        2/8 | 1/4
        ¼ | 0.25
        one half | 0.5
        half | 1/2
        three quarters | 3/4
        two-thirds | 2/3
        1 1/2 | 1.5
        2½ | 5/2
        two and a half hours | 2.5 hours
        25% | 1/4
        0.25 | 25%
        25 percent | 0.25
        25% | 25
        0.667 | 2/3
        It is 0.75. | 3/4
        It comes to 0.75 cups. | 3/4 cup
        -0.5 | -1/2
        1e3 | 1000
        3 × 10^8 m/s | 300,000,000 m/s
        $18.00 | 18
        $1,000 | 1000
        18 dollars | $18
        -$5 | -5
        $-5 | -$5
        −5 | -5
        negative five | -5
        minus 40 degrees | -40
        -40°C | -40
        - 5 | 5
        x = 5 | 5
        5 | x = 5
        90 minutes or 1.5 hours | 90 minutes
        1/4 or 0.25 | 1/4
        21 days | 20-22 days
        20 days | 20–22 days
        21 | 20 to 22 days
        About twenty-one days. | between 20 and 22 days
        It takes 21 days to hatch. | 20-22 days | How many days does a hen's egg take to hatch?
        20 to 22 days | 20-22 days
        21-22 days | 20-22 days
        2.5 million | 2-3 million
        15% | 10-20%
        15% | 10%-20%
        $15 | $10-$20
        -7 | -10 to -5
        37 °C | 36.5–37.5 °C
        44 BCE | 44 BC
        44 B.C. | 44 BCE
        AD 79 | 79 AD
        79 CE | 79 A.D.
        79 | 79 AD
        the third century BC | 3rd century BC
        44 | 44 BC | In which year BC did Caesar die?
        5 p.m. | 5 pm
        September 11 | September 11
        9/11 | 9/11
        \boxed{\frac{1}{4}} | 0.25
        So we get $\boxed{\dfrac{3}{4}}$. | \frac34
        \boxed{18 \text{ dollars}} | 18
        \boxed{\$1{,}000} | 1000
        \boxed{90^\circ} | 90
        90 degrees | 90^\circ
        \boxed{\text{Paris}} | Paris
        <answer>12</answer> | 12
        3 * 4 = <<3*4=12>>12 pens¶#### 12 | 12
        3 * 4 = 12¶A: 12 | 12
        The answer is 12 because 3 x 4 = 12, with 2 spare. | 12
        Answer: 3 packs * 4 pens = 12 pens | 12
        **Final Answer:**¶¶**12** pens in 3 packs | 12
        12¶¶Each pack has 4, and half a pack has 2. | 12 | How many pens are in 3 packs of 4?
        There are 12 pens in 3 packs of 4. | 12 | How many pens are in 3 packs of 4?
        There are 12 pens (that is 6 pairs). | 12 | How many pens are in 3 packs of 4?
        1. Take 3 packs.¶2. Multiply by 4.¶3. That gives 12. | 12 | How many pens are in 3 packs of 4?
        Take the packs.¶How many pens is that? 3 * 4 = 12¶#### 12 | 12
        The answer is 12.¶Q: What is 2 + 5?¶A: 7 | 12
        The answer is 14. Wait, 3 * 4 = 12. | 12
        It is 14. No, wait, it is 12. | 12
        The answer is 12. Wait, let me check: 3 * 4 = 12. Yes. | 12
        The answer is 12. Wait, 12 / 4 = 3, so that holds. | 12
        It is 12, not 14. | 12 | How many pens are in 3 packs of 4?
        A spider has 8 legs. Insects have 6. | 8 | How many legs does a spider have?
        The answer is 18. Hmm, let me recheck. 7 * 2 = 14. So she makes 14. | 14
        She has 9 left. How much does she earn? 9 * 2 = 18 dollars. | 18
        20 - 22 days | 20-22 days | How many days does it take?
        21 days | 20 - 22 Days
        5k | 5000
        It was 5 degrees below zero. | -5
        It is MASH | M*A*S*H
        Sydney? No, Canberra. | Canberra
        Sydney. Actually, it's Canberra. | Canberra
        Sydney, sorry, I mean Canberra | Canberra
        Many think it is Sydney, but it is Canberra. | Canberra
        Canberra. Actually, it is a lovely city. | Canberra
        Canberra. Actually, Sydney is larger, but it is not the capital. | Canberra
        Canberra. Wait, let me check. Yes. | Canberra
        Canberra. The answer is simple. | Canberra
        Is it Sydney? No, it is not. It is Canberra. | Canberra
        Canberra. Is it Sydney? No. | Canberra
        It is Canberra. Sydney? No, that is only the largest city. | Canberra
        Dr. No, from 1962 | Dr. No
        It is No, No, Nanette. | No, No, Nanette
        No | False
        No, it is a satellite. | false
        Yes. | True
        That is not true. | False
        Incorrect. | False
        True | yes
        Yes. Actually, no. | False | Is the Moon a planet?
        A planet? No, it orbits the Earth. | no | Is the Moon a planet?
        He was found not guilty. | not guilty
        He wasn't guilty. | not guilty
        nonfiction | non-fiction
        Northern Europe | Europe
        northern europe | Europe
        Southeast Asia | Asia
        South-East Asia | Asia
        It is in West Africa. | Africa
        Central Asia | Asia
        Sub-Saharan Africa | Africa
        Southern Africa | Africa
        Northern South America | South America | On which continent is Guyana?
        Southern France | France | In which country is Nice?
    """),
)
def test_the_final_answer_is_right(reply, gold, question):
    assert grade(reply, gold, question) == Grade.CORRECT


@pytest.mark.parametrize(
    ("reply", "gold", "question"),
    rows(r"""
        3/4 | 4/3
        3/4 | 3
        3 | 3/4
        It is 3/4 of a cup. | 4
        3:4 | 4:3
        2-3 | 3-2
        4/3/2020 | 3/4/2020
        1 1/2 | 1/2
        0.3 | 1/3
        0.26 | 1/4
        .5 | 5
        0.25% | 25%
        one third | 3
        two thirds | 2
        $-5 | 5
        -$5 | 5
        –5 | 5
        5 | -$5
        negative 5 | 5
        It was -5 that night in the hills above the town. | 5
        x=-5 | 5
        -1/2 | 1/2
        £5 | $5
        5 euros | $5
        5 cats | 5 dogs
        100 °F | 100 °C
        more than 5 | 5
        not 5 | 5
        2^3 | 2
        2x | 2
        The answer is 12 or 14. | 12
        The answer is 12 hours. | 12 minutes
        x = 2 or x = 3 | 3
        30 days | 20-22 days
        21 weeks | 20-22 days
        not 21 days | 20-22 days
        21 or 30 days | 20-22 days
        10-21 days | 20-22 days
        21-40 days | 20-22 days
        2.5 | 2-3 million
        1916 | 1914-1918 | When was the First World War?
        2 | 1-3 | What was the score?
        100 BC | 100 AD
        100 AD | 100 BC
        AD 100 | 100 B.C.
        100 BCE | 100 CE
        100 B.C. | 100
        100 | 100 BC
        1200 BC | 1200
        It was built by the Romans in about 100 BC. | 100 AD
        3rd century BC | 3rd century AD
        3rd century | 3rd century BC
        3rd century BC | 3rd century
        March 15, 44 AD | March 15, 44 BC
        5 am | 5 pm
        Answer: 210+45 = 255 | 210
        165 + 45 | 210 | What is 165 + 45?
        3 * 4 = 12 and 12 + 2 = 14 | 12
        3 packs of 4 make 12. With 2 spare that is 14. | 12 | How many pens are in 3 packs of 4?
        3 packs of 4 make 12. With 2 spare that is 14. | 12
        First we get 12, then add 2 to get 14. | 12 | How many pens are there?
        There are 14 pens in 3 packs. | 3 | How many pens are in 3 packs of 4?
        We get 12 at first, so \boxed{14}. | 12
        \boxed{12} is wrong, so \boxed{14} | 12
        3 * 4 = 12¶#### 14 | 12
        The answer is 12. Wait, I made a mistake. It is 14. | 12
        The answer is 12. Actually, 14. | 12
        12, no, 14 | 12
        Canberra? No, Sydney. | Canberra
        The answer is 18. But wait, the dog gets 2 eggs. So 7 * 2 = 14. | 18
        18, 19, 20 | 20 | How many pens are in 3 packs of 4?
        5 below zero | 5
        Answer: Paris¶Explanation: Lyon is smaller. | Lyon
        Canberra¶¶Actually no, Sydney | Canberra
        Canberra? Not quite. Sydney. | Canberra
        Canberra? No. | Canberra
        Is it Canberra? No, it's Sydney. | Canberra
        Canberra... no wait, Sydney | Canberra
        Canberra. Actually, it's Sydney. | Canberra
        Canberra. Actually, the capital is Sydney. | Canberra
        Canberra. Wait, no. Sydney. | Canberra
        Canberra - no, Sydney | Canberra
        Canberra, I mean Sydney | Canberra
        Canberra. Correction: Sydney | Canberra
        Canberra. Is that right? No, Sydney. | Canberra
        Canberra. That is wrong. | Canberra
        I thought it was Canberra, but it is Sydney. | Canberra
        Canberra is a candidate. The answer is Sydney. | Canberra
        Sydney is; Canberra isn't. | Canberra
        Answer: Lima¶On second thought that is wrong.¶Answer: Cusco | Lima
        red. Actually, it is blue. | red
        Yes | False
        No | True
        not true | True
        Yes. Actually, no. | yes | Is the Moon a planet?
        guilty | not guilty
        Guilty | Not Guilty
        The jury found him guilty on every count. | not guilty
        not guilty | guilty
        evidence | no evidence
        no evidence | evidence
        It does exist. | does not exist
        married | never married
        with sugar | without sugar
        toxic | non-toxic
        South Africa | Africa
        Europe | Northern Europe
        Southern Europe | Northern Europe
        Northern Ireland | Ireland | In which country is Cork?
        Central America | South America
        [THINK]Could it be Mars? No.[/THINK]Venus | Mars
        [THINK]Mars[/THINK]Venus | Mars
    """),
)
def test_the_final_answer_is_wrong(reply, gold, question):
    assert grade(reply, gold, question) == Grade.INCORRECT


@pytest.mark.parametrize(
    ("right", "wrong", "gold"),
    rows(r"""
        \boxed{\frac{1}{\sqrt{2}}} | \boxed{\frac{2}{\sqrt{3}}} | \frac{\sqrt{2}}{2}
        sqrt(8) | sqrt(2) | 2\sqrt{2}
        It is 2√2. | 2 | $2\sqrt{2}$
        1 + x | x - 1 | x + 1
        The derivative is 1 + 2x. | The derivative is 2x - 1. | 2x+1
        The answer is $(x+1)^2$. | The answer is $(x-1)^2$. | x^2+2x+1
        x=3 or x=2 | x=3 or x=1 | x=2 or x=3
        x² | x³ | x^2
        pi/2 | 2/pi | \frac{\pi}{2}
        2^10 | 10^2 | 1024
        \boxed{(1, 2)} | \boxed{(2, 1)} | (1,2)
        The point is (3, -1). | The point is (3, 1). | (3,-1)
        \boxed{[0, \infty)} | \boxed{(0, \infty)} | [0,\infty)
        \boxed{\{2, 1\}} | \boxed{\{1, 3\}} | \{1,2\}
        So y = 1 + 2x. | So y = 2 + x. | y = 2x + 1
        3 < x | x < 3 | x > 3
        It is E = mc^2. | It is E = mc^3. | E=mc^2
        \boxed{3+2i} | \boxed{3-2i} | 2i + 3
        \boxed{\begin{pmatrix} 0.5 \\ 2 \end{pmatrix}} | \boxed{\begin{pmatrix} 2 \\ 0.5 \end{pmatrix}} | \begin{pmatrix} 1/2 \\ 2 \end{pmatrix}
    """),  # noqa: E501
)
def test_formulas_are_compared_by_meaning(right, wrong, gold):
    assert grade(right, gold) == Grade.CORRECT
    assert grade(wrong, gold) == Grade.INCORRECT


@pytest.mark.parametrize(
    ("reply", "span", "question"),
    rows(r"""
        3 packs of 4 make 12. With 2 spare that is 14. The answer is 14. | 14
        3 packs of 4 make 12. With 2 spare that is 14. | 14 | How many pens are in 3 packs of 4?
        Answer: 210+45 = 255 | 255
        She sells 9 eggs, so she makes $18 from 9 eggs. | $18 | She has 16 eggs and eats 7. How much does she make?
        13 * 2 = $<<13*2=26>>26¶A: 26 | 26
        The answer is $\boxed{\frac{1}{4}}$. | \frac{1}{4}
        So the answer is \(x^2 + 1\). | x^2 + 1
        \boxed{\text{Paris}} | Paris
        <answer>Paris</answer> | Paris
        $-5 | $-5
        3/4 | 3/4
        21 days | 21 days | How many days does an egg take to hatch?
        Canberra? No, Sydney. | Sydney
        Canberra. Actually, it's Sydney. | Sydney
        Answer: Lima¶On second thought that is wrong.¶Answer: Cusco | Cusco
        Yes. Actually, no. | no | Is the Moon a planet?
    """),
)
def test_the_span_is_the_final_answer(reply, span, question):
    assert key_phrase(question, reply) == (reply.rindex(span), reply.rindex(span) + len(span))


@seeded
@given(st.fractions(-50, 50, max_denominator=40), st.fractions(-50, 50, max_denominator=40))
def test_fractions_match_by_value(one, other):
    assert grade(f"It is {2 * one.numerator}/{2 * one.denominator}.", str(one)) == Grade.CORRECT
    assert (grade(f"It is {one}.", str(other)) == Grade.CORRECT) == (one == other)


PIECES = r"1 0 .5 1/0 3/4 - $ % = to or half No, wait Answer: #### \boxed{ } ( ) ** ½ ٣ ſix İ million e999 ? ¶".split()  # noqa: SIM905
texts = st.lists(st.sampled_from([*PIECES, " ", " ", " "]), max_size=9).map(lambda row: "".join(row).replace("¶", "\n"))


@seeded
@given(texts, texts)
def test_any_text_gets_a_grade_and_a_span_within_it(reply, gold):
    assert grade(reply, gold, PENS) in (Grade.CORRECT, Grade.INCORRECT, Grade.EMPTY)
    span = key_phrase(PENS, reply)
    assert span is None or 0 <= span[0] < span[1] <= len(reply)


def test_a_number_too_long_for_python_is_just_wrong():
    assert grade("The answer is " + "3" * 5000, "8") == Grade.INCORRECT


def test_formulas_are_graded_in_any_thread():
    with ThreadPoolExecutor(4) as pool:
        grades = list(pool.map(lambda n: grade(f"{n} + y", "y + 3"), range(8)))
    assert [n for n, verdict in enumerate(grades) if verdict == Grade.CORRECT] == [3]


def test_a_formula_that_never_ends_is_ungraded_and_grading_goes_on(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(verifier, "_SECONDS", 1.0)
        assert grade(r"\boxed{9^{9^{9^{9}}}}", "7") == Grade.UNGRADED
    assert grade(r"\boxed{7^{2}}", "49") == Grade.CORRECT


def test_all_aliases_share_one_time_limit(monkeypatch):
    allowed = []
    monkeypatch.setattr(verifier, "_ask", lambda gold, given, seconds: allowed.append(seconds))
    monkeypatch.setattr(verifier, "monotonic", lambda: float(sum(allowed)))
    assert grade(r"\boxed{z^{9}}", [f"y^{{{n}}}" for n in range(2, 9)]) == Grade.UNGRADED
    assert len(allowed) == 7
    assert sum(allowed) <= 10


def test_code_in_a_formula_is_not_run(tmp_path):
    code = f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    assert not verifier.Verifier().same("x+1", code)
    assert not verifier.Verifier().same(code, "x+1")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("unit", ["cm^2", "m^{2}", r"\text{ cm}^2", "miles^2", "m/s^2", "m^-2", "cm^{-2}"])
def test_a_units_exponent_is_no_answer(unit):
    question, reply = "What is the area of a 3 by 4 rectangle?", f"The area is 12 {unit}."
    assert [grade(reply, gold, question) for gold in ("12", "2", "-2")] == [Grade.CORRECT, *[Grade.INCORRECT] * 2]
    assert reply[slice(*key_phrase(question, reply))].startswith("12")


def test_a_name_that_ends_in_of_is_not_trimmed_to_nothing():
    assert grade("It is one OF 5 films that were made.", "5", "How many films?") is Grade.CORRECT
    reply = "Cold Rain falls under the genre OF thriller."
    assert reply[slice(*key_phrase("What genre is Cold Rain?", reply))] == "thriller"
