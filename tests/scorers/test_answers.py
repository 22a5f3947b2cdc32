"""These tests check that `match` and `numeric` read a reply as a careful grader would."""

import asyncio
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import WorkError
from monitor.domain.messages import Prompt, Reply
from monitor.domain.threads import in_thread
from monitor.scorers.answers import Match, Numeric
from monitor.scorers.extraction import algebra

METALS = "Which metal is liquid in a warm room?\nA. iron\nB. mercury\nC. pure tin\nD. tin"
EGGS = "Ada has 12 eggs and sells 5 in 2 days. How many are left?"
ENDLESS = "9^{9^{9^{9^{9}}}}+1"


def read(scorer, reply, expected, prompt="Q"):
    sample = (
        Prompt.of(prompt, expected=(expected,)),
        Reply(reply) if isinstance(reply, str) else reply,
    )
    return scorer.score_one(*sample), scorer.extracted_from(*sample)


@pytest.mark.parametrize(
    "reply",
    [
        "B",
        "(b)",
        "Mercury.",
        "B. mercury\n\nA metal like iron melts late.",
        "A metal like iron melts late, so the answer is (B).",
        "A is solid, and so is D.\n\n**Answer: B**",
        "**Final Answer:**\n\n**B) mercury**",
        "### Answer\nB",
        "It is quicksilver [1]. The answer is B.",
        "The correct option is mercury, not tin.",
        "The answer is A. Wait, iron melts at 1538 °C. The answer is B.",
        "The answer is A. Sorry, I meant B.",
        "The answer is B. If the answer is A, the room is a furnace.",
        "Answer: B\n\nThe answer is a metal of group 12.",
        "The answer is B.\n* **A:** This would be the answer if the room were a furnace.",
        r"So $\boxed{\text{(B)}}$.",
        '{"reason": "A is solid", "answer": "B"}',
        "<answer>B</answer>",
        "A. iron: no.\nB. mercury: Correct.\nC. pure tin: no.\nD. tin: no.",
        "Iron and tin are solids.\n\nTherefore, I choose option B.",
        "Iron is solid. B is the correct answer.",
        "Of the four, **mercury** stays liquid.",
        "The answer is B.\n\nQuestion: Which rusts?\nThe answer is A.",
        "答案是 B。",
        "The liquid one is:\n\n(B) mercury\n\nOption (A) melts only in a furnace.",
        "Option (B) is liquid. Option (D) stays solid.",
        "Option A is incorrect. Option B is correct.",
        "(A) iron melts late, so it is wrong. Mercury flows, making (B) the correct choice.",
    ],
)
def test_an_option_is_read_in_any_style_and_no_other_is_credited(reply):
    assert read(Match(), reply, "B", METALS) == (1, "B")
    for same in ("(B)", "b", "mercury", "B. mercury"):
        assert read(Match(), reply, same, METALS)[0] == 1
    for other in ("A", "C", "D", "iron", "tin"):
        assert read(Match(), reply, other, METALS)[0] == 0


@pytest.mark.parametrize(
    "reply",
    [
        "The answer is (A) or (B).",
        "A metal can be liquid.",
        "I do not know.",
        "It is not B.",
        "(B) is incorrect. (C) is correct.",
        Reply("Let's consider (A) iron: solid. Next (B) mercury, which", "length"),
        "",
        "Look at each.\nLump A has 3 + 4 = 7 g.\nThat is light.\nSo none melts.",
    ],
)
def test_a_hedge_or_an_article_picks_no_option(reply):
    assert [read(Match(), reply, expected, METALS)[0] for expected in "AB"] == [0, 0]


def test_an_options_text_may_hold_a_letter_or_another_option():
    vitamins = "What do sailors lack? (A) vitamin C (B) vitamin A (C) iron"
    assert read(Match(), "They lack vitamin C.", "A", vitamins) == (1, "A")
    assert read(Match(), "I suppose pure tin would do.", "C", METALS) == (1, "C")
    assert read(Match(), "Answer: D and B", "B, D", METALS) == (1, "B, D")


@pytest.mark.parametrize(
    "reply",
    [
        "Yes, it is.",
        "There is no divisor below 10, so the answer is yes.",
        "No small number divides it. [Yes]",
        "I was asked for [Yes] or [No]. [Yes]",
        "No factor turned up.\n\n**Yes**",
        "No factor turned up. Therefore, 97 is a prime number.",
        "Answer: True",
    ],
)
def test_a_yes_is_not_a_no(reply):
    prompt = "Is 97 a prime number?"
    assert [read(Match(), reply, expected, prompt)[0] for expected in ("Yes", "no")] == [1, 0]


def test_a_denied_verdict_is_its_opposite():
    assert read(Match(), "So the argument is not valid.", "invalid") == (1, "not valid")
    assert read(Match(), "91 = 7 * 13, so 91 is not a prime number.", "no", "Is 91 prime?")[0] == 1


@pytest.mark.parametrize("scorer", [Match(), Numeric()], ids=["match", "numeric"])
@pytest.mark.parametrize(
    "reply",
    [
        "7",
        "She starts with 12 eggs and sells 5.\n#### 7",
        "#### Step 1\nShe has 12.\n#### 2. Subtract\n12 - 5 = 7",
        "We get\n\\[ 12 - 5 = x \\]\nSo the final answer is 7.",
        "The answer is 7, as step 2 showed.",
        "Answer: 12 - 5 = 7 eggs",
        "Answer:\n1. She has 12.\n2. She sells 5, which leaves 7.",
        "She has 7 eggs left after 2 days.",
        "That leaves 7 eggs [2].",
        "- [x] took 5 from 12\n\nShe has **7** left.",
        "The answer is seven.",
        r"First $\boxed{12}$. Wait, she sells some, so the answer is 7.",
        "\\boxed{x = 7}\n\nThe answer is 5 less than 12.",
        r"\boxed{7.0 \text{ eggs}}",
        "7 are left.\n\nHere's how: she had 12, and 4 + 1 went.",
        "12 - 5 = 7, so she has 7.\n\nCheck: 7 + 5 = 12",
        "One more step. [7]",
    ],
)
def test_a_number_is_read_in_any_style_and_no_other_is_credited(scorer, reply):
    assert [read(scorer, reply, expected, EGGS)[0] for expected in ("7", "12", "5", "2")] == [
        1,
        0,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("reply", "expected", "right"),
    [
        (r"\boxed{\frac{3}{8}}", "0.375", 1),
        (r"\boxed{-\dfrac38}", "-3/8", 1),
        (r"\boxed{2\frac{1}{2}}", "2.5", 1),
        ("It takes 2½ cups.", r"\frac{5}{2}", 1),
        (r"\boxed{1{,}250}", "1250", 1),
        (r"\boxed{\$10,\!080}", "10080", 1),
        ("She is left with -$15.", "-15", 1),
        ("She is left with -$15.", "15", 0),
        ("She is left with €−15.", "-$15", 1),
        ("The chance is 25%.", "0.25", 1),
        ("The chance is 25%.", "25", 1),
        ("The chance is 2500%.", "25%", 0),
        ("About 1.5 million.", "1,500,000", 1),
        ("$1.5 million", "1500000", 1),
        (r"\boxed{1.5 \text{ million}}", "1500000", 1),
        ("Answer: one hundred twenty-one", "121", 1),
        ("The answer is two-thirds.", "2/3", 1),
        ("Answer: 10 000", "10000", 1),
        ("Answer: 1.6e-19", "6.6e-34", 0),
        ("So he gets 3 more. Now he has 8 apples.", "8", 1),
        ("So she has 9 eggs left. Selling them gives $18.", "18", 1),
        ("You have 7 pets:\n- 3 cats\n- 4 dogs", "7", 1),
        (r"\boxed{3 \times 10^{4}}", "30000", 1),
        ("The area is 18 cm^2.", "18", 1),
        ("The answer is 3 or 4.", "4", 0),
        ("The answer is 1/2 or 50%.", "0.5", 1),
        (r"\boxed{3:5}", "3", 0),
        (r"\boxed{3:5}", "5", 0),
        (r"\boxed{1/0}", "1", 0),
        ("12345678901234567891", "12345678901234567890", 0),
        ("He has 9.", "He has 4 + 5 = <<4+5=9>>9 pens.\n#### 9", 1),
        ("He has 5.", "He has 4 + 5 = <<4+5=9>>9 pens.\n#### 9", 0),
        (Reply("First, 4 + 5 = 9 and then", "length"), "9", 0),
    ],
)
def test_numbers_in_their_spellings(reply, expected, right):
    assert Numeric().problem_with(Prompt.of("Q", expected=(expected,))) is None
    assert read(Numeric(), reply, expected)[0] == read(Match(), reply, expected)[0] == right


@pytest.mark.parametrize("scorer", [Match(), Numeric()], ids=["match", "numeric"])
@pytest.mark.parametrize("style", ["{}", "Answer: {}", "In all, it comes to {}."])
@pytest.mark.parametrize(
    ("said", "value", "misread"),
    [
        ("18k", "18000", "18"),
        ("18K", "18,000", "18"),
        ("18,000", "18k", "18"),
        ("$2M", "2000000", "2"),
        ("$2m", "2 million", "2"),
        ("$2 million", "$2M", "2"),
        ("2 Million", "2000000", "2"),
        ("£1.5bn", "1500000000", "1.5"),
        ("7B parameters", "7e9", "7"),
        ("$3 T", "3e12", "3"),
        ("USD 4b", "4e9", "4"),
        ("18 mil", "18000", "18"),
        ("2m dollars", "2e6", "2"),
        ("$18k/year", "18000", "18"),
        ("5 lakh", "500000", "5"),
        ("3 dozen", "36", "3"),
        ("5 hundred thousand", "500000", "5"),
        ("1 million 200 thousand", "1200000", "200"),
        ("1.8万", "18000", "1.8"),
        ("1亿2000万", "120000000", "2000"),
        ("18 km", "18", "18000"),
        ("18kg", "18", "18000"),
        ("18千克", "18", "18000"),
        ("5 m", "5", "5000000"),
        ("5m", "5", "5000"),
        ("8 MB", "8", "8000000"),
        ("300 K", "300", "3"),
    ],
)
def test_a_scale_is_part_of_the_number_and_a_unit_is_not(scorer, style, said, value, misread):
    assert [read(scorer, style.format(said), number)[0] for number in (value, misread)] == [1, 0]


@pytest.mark.parametrize("scorer", [Match(), Numeric()], ids=["match", "numeric"])
@pytest.mark.parametrize(
    ("reply", "expected", "prompt", "right"),
    [
        ("Answer: $2M", "2", "What were the sales, in millions?", 1),
        ("Answer: 2", "2 million", "What were the sales, in millions?", 1),
        ("Answer: 2", "2 million", "What were the sales?", 0),
        ("Answer: 18k", "18", "What were the sales, in millions?", 0),
        ("Answer: 300K", "300", "What is the temperature of the gas?", 1),
        ("Answer: 2M", "2", "What is the concentration of the acid?", 1),
        ("Answer: 8m people", "8000000", "How many live there?", 1),
        ("Answer: half a million", "500000", "Q", 1),
        ("Answer: two thousand five hundred", "2500", "Q", 1),
        ("Answer: 18 to 20", "18", "Q", 0),
        ("Antwort: 3,5", "3.5", "Q", 1),
        ("Antwort: 3,5", "3", "Q", 0),
        ("Answer: 1 + 2 + ... + 10 = 55", "55", "Add the numbers from 1 to 10.", 1),
        ("The answer is 1 + 2 + . . . + 10 = 55. It took 9 additions.", "55", "Q", 1),
        ("Answer: 1 + 2 + … + 10 = 55", "55", "Q", 1),
        ("Answer: 2, 4, ... 20 add up to 110", "110", "Q", 1),
        ("Answer: 5! = 120", "120", "Q", 1),
        ("Answer: approx. 55", "55", "Q", 1),
    ],
)
def test_numbers_in_their_context(scorer, reply, expected, prompt, right):
    assert read(scorer, reply, expected, prompt)[0] == right


@pytest.mark.parametrize(
    ("reply", "expected", "prompt", "right"),
    [
        ("- [x] looked it up\n\nIt is Oslo [3].", "Oslo", "Q", 1),
        ("It is Oslo [Source: an atlas].", "Oslo", "Q", 1),
        ("Bergen is wetter, but the answer is Oslo.", "Bergen", "Q", 0),
        ("Bergen is wetter, but the capital is **Oslo**.", "Bergen", "Q", 0),
        ("Oslo is the **capital**.", "Oslo", "Q", 1),
        ("It is Oslo, not Bergen.", "Bergen", "Q", 0),
        ("Answer: Bergen or Oslo", "Oslo", "Q", 0),
        ("The answer is Vincent van Gogh.", "Gogh", "Q", 1),
        ("The answer is J. K. Rowling.", "Rowling", "Q", 1),
        ("It was Dvorak.", "Dvořák", "Q", 1),
        ("Bergen? [Oslo]", "Bergen", "Answer in square brackets.", 0),
        ("There are 8 planets. Pluto left in 2006.", "8", "How many planets are there?", 1),
        ("So the answer is ant bee cow.", "ant bee cow", "Sort: cow ant bee", 1),
        ("Sorted:\n1. ant\n2. bee\n3. cow", "ant bee cow", "Sort: cow ant bee", 1),
        ("ant bee cow? So the answer is ant cow bee.", "ant bee cow", "Sort: cow ant bee", 0),
        ("So the answer is ant bee cow cow.", "ant bee cow", "Sort: cow ant bee", 0),
        ("So the answer is ape ant bee cow.", "ant bee cow", "Sort: cow ant bee", 0),
        ("The stack is ( [ . So the answer is ] ).", "] )", "Close: ( [", 1),
        ("We need ] ). So the answer is ] ) ).", "] )", "Close: ( [", 0),
        ("The answer is 02/04/2020.", "01/02/2020", "Q", 0),
        ("It began in the 1990s, in Oslo.", "1990s", "Q", 1),
        ("Vitamin A helps the eyes.", "A", "Q", 1),
        ("So the wrong one is (B).", "B", "Which is wrong? (A) 1 < 2 (B) 2 < 1", 1),
        ("Answer: ['ant', 'bee', 'cow']", "ant bee cow", "Sort: cow ant bee", 1),
        ("Yes and no.", "no", "Is it?", 0),
        ("The range is $[0, 1]$.", "[0,1]", "Q", 1),
        ("The answer is god.", "dog", "Q", 0),
    ],
)
def test_words(reply, expected, prompt, right):
    assert read(Match(), reply, expected, prompt)[0] == right


@pytest.mark.xdist_group("algebra")
@pytest.mark.parametrize(
    ("reply", "expected", "right"),
    [
        (r"\boxed{[1,4)}", "[1, 4)", 1),
        (r"\boxed{(1,4)}", "[1, 4)", 0),
        (r"\boxed{\dfrac{1}{\sqrt{2}}}", r"\frac{\sqrt2}{2}", 1),
        (r"\boxed{5\sqrt{2}}", "5", 0),
        (r"\boxed{2^{10}}", "1024", 1),
        (r"\boxed{(x+1)^2}", "x^2+2x+1", 1),
        (r"\boxed{(x-1)^2}", "x^2+2x+1", 0),
        (r"So $\boxed{3}$ and $\boxed{-2}$.", "-2, 3", 1),
        ("The answer is 3, -2.", "-2, 3", 0),
        (r"Final Answer: The final answer is $2\pi$. I hope it is correct.", r"2 \pi", 1),
        ("**Answer: (3, π/2)**", r"\left( 3, \frac{\pi}{2} \right)", 1),
        ("It grows as x^2 + 1 does.", "x^2", 0),
        ("The side is √8.", r"2\sqrt{2}", 1),
        (r"\boxed{90}", r"90^\circ", 1),
    ],
)
def test_equal_maths(reply, expected, right):
    assert read(Match(), reply, expected)[0] == right


@pytest.mark.xdist_group("algebra")
def test_numeric_evaluates_formulas_within_its_tolerance():
    assert read(Numeric(tolerance=0.01), r"\boxed{\sqrt{2}}", "1.41")[0] == 1
    assert read(Numeric(), r"\boxed{\sqrt{2}}", "1.41")[0] == 0
    assert read(Numeric(tolerance=0.01), "About 6.28.", r"2\pi")[0] == 1
    assert "write a number" in Numeric().problem_with(Prompt.of("Q", expected=("x + 1",)))


@pytest.mark.xdist_group("algebra")
@pytest.mark.parametrize("scorer", [Match(), Numeric()], ids=["match", "numeric"])
def test_maths_that_never_ends_gets_no_score_and_the_next_is_read(scorer):
    async def off_the_main_thread():
        replies = rf"\boxed{{{ENDLESS}}}", r"\boxed{\sqrt{49}}"
        return await in_thread(lambda: [read(scorer, reply, "7") for reply in replies])

    (score, shown), following = asyncio.run(off_the_main_thread())
    assert math.isnan(score) and shown == ENDLESS and following[0] == 1


@pytest.mark.xdist_group("algebra")
def test_maths_that_is_too_long_gets_no_score_unless_another_expected_answer_fits():
    formula = "x+" * 600 + "1"
    reply = Reply(rf"\boxed{{{formula}}}")
    assert math.isnan(read(Match(), reply, "600x+1")[0])
    assert Match().score_one(Prompt.of("Q", expected=("600x+1", formula)), reply) == 1
    assert "write a number" in Numeric().problem_with(Prompt.of("Q", expected=("1+" * 600 + "1",)))


@pytest.mark.xdist_group("algebra")
def test_a_formula_is_never_run_as_python(tmp_path):
    code = f"__import__('os').mkdir('{tmp_path}/ran')"
    assert not any(algebra.equal("1", answer) for answer in (code, f"\\text{{{code}}}+1"))
    assert not any(tmp_path.iterdir())


def test_maths_that_cannot_start_is_an_error_and_no_wrong_answer(monkeypatch):
    monkeypatch.setattr(algebra._workers, "_idle", [])
    monkeypatch.setattr("sys.executable", "false")
    with pytest.raises(WorkError, match="math-verify does not start"):
        read(Match(), r"\boxed{\sqrt{121}}", "11")


def test_pattern_and_exact_read_only_what_they_are_told():
    assert read(Numeric(pattern="cost (.*?) in"), "cost 3 or 4 in all, answer: 9", "4") == (1, "4")
    assert read(Match(pattern=r"<(\w+)>"), "<B> The answer is A", "A") == (0, "B")
    assert read(Match(exact=True), "The answer is A", "A")[0] == 0
    assert read(Match(), "Nothing comes to mind.", "Oslo") == (0, "")


PIECES = [
    "\\boxed{",
    "}",
    "[",
    "]",
    "**",
    "Answer:",
    "the answer is ",
    "####",
    "\n",
    " ",
    "A",
    "no",
]
PIECES += [
    "1",
    "/0",
    "$",
    "-",
    ".",
    ",",
    "=",
    '"answer":',
    "<answer>",
    "\\[",
    "Q:",
    "so ",
    "tin",
    "e9",
]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_reply_gets_a_score(reply):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(algebra, "_ask", lambda *_: "null")
        for expected in ("A", "no", "1", "x+1", "tin iron", "Oslo", "] )"):
            assert math.isfinite(read(Match(), reply, expected, METALS)[0])
