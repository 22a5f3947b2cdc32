"""These tests check that `match` reads all the letters of an answer, however models list them."""

import pytest

from monitor.scorers.answers import Match
from tests.scorers.test_answers import read

METALS = "Which are metals?\nA. iron\nB. neon\nC. copper\nD. salt"
CHINESE = "哪个是金属？\nA. 氖\nB. 盐\nC. 铜\nD. 水"


@pytest.mark.parametrize(
    "reply",
    [
        "AC",
        "A and C",
        "Answer: A, C",
        "Answer: C, A",
        "Answer: AC",
        "Answer: A C",
        "Answer: A; C",
        "Answer: A/C",
        "Answer: A+C",
        "Answer: a, c",
        "Answer: (A)(C)",
        "Answer: both A and C",
        "Answer: **A** and **C**",
        "Answer: A (iron) and C (copper)",
        "Answer: A. iron, C. copper",
        "Answer:\n- A. iron\n- C. copper",
        "A. iron\nC. copper",
        "Answer: iron and copper",
        "Answer: A and C are metals.",
        "Answer: A, C. B is a gas.",
        "The correct options are A and C.",
        "Neon is a gas. Options A and C are correct.",
        "Neon is a gas, so I choose A and C.",
        '{"answer": ["A", "C"]}',
        r"\boxed{A, C}",
        r"\boxed{\text{AC}}",
        "答案：A、C",
        "答案：Ａ，Ｃ",
        "答案是A和C。",
        "答：AC",
        "Answer: (A) and also (C)",
        "【答案】AC",
        "氖是气体，故选AC。",
        "正解はAとCです。",
        "정답은 A와 C입니다.",
        "Respuesta: A y C",
        "Ответ: A и C",
    ],
)
def test_every_letter_counts(reply):
    for same in ("A,C", "AC", "C, A", "A and C", "A、C", "A C", "['A', 'C']", "(A)(C)", "a,c"):
        assert read(Match(), reply, same, METALS) == (1, "A, C")
    for other in ("A", "C", "A,D", "ACD"):
        assert read(Match(), reply, other, METALS)[0] == 0


@pytest.mark.parametrize(
    "reply", ["Answer: A or C", "Answer: A, and possibly C", "答案：A或C", "It is either A or C."]
)
def test_a_hedge_picks_neither_one_letter_nor_both(reply):
    assert [read(Match(), reply, expected, METALS)[0] for expected in ("A", "C", "AC")] == [0] * 3


@pytest.mark.parametrize(
    "reply",
    [
        "氖是气体，盐是化合物，故选C。",
        "所以应该选择C项。",
        "正确选项为（C）。",
        "A错误，B错误，C正确，D错误。",
        "答案：C，D是化合物。",
        "A、B、D都不对，只有C正确。",
        "答えはCです。",
        "Answer: C, D is a compound.",
        "Answer: C, A and B are not metals.",
        "Answer: C, a metal.",
        "Answer: C, since D is a gas",
        "Answer: C\nD is a compound.",
    ],
)
def test_one_letter_among_other_words(reply):
    assert read(Match(), reply, "C", CHINESE) == (1, "C")


@pytest.mark.parametrize(
    "options", ["A.铁 B.氖 C.铜", "A、铁\nB、氖\nC、铜", "（A）铁（B）氖（C）铜"]
)
def test_options_need_no_spaces(options):
    assert read(Match(), "答案：A、C", "AC", f"哪些是金属？\n{options}") == (1, "A, C")
    assert read(Match(), "答案：铜", "C", f"哪个最贵？\n{options}") == (1, "C")


def test_letters_keep_their_order_if_that_is_the_question():
    prompt = "Put these in order of size.\nA. cat\nB. cow\nC. ant"
    assert read(Match(), "Answer: C → A → B", "CAB", prompt) == (1, "C, A, B")
    assert read(Match(), "Answer: A, B, C", "C, A, B", prompt)[0] == 0


def test_capitals_that_spell_a_word_are_no_letters():
    prompt = "Which current alternates?\nA. DC\nB. AC\nC. neither\nD. both"
    assert read(Match(), "Answer: AC", "B", prompt) == (1, "B")
    assert read(Match(), "Answer: CA", "AC", "Which current alternates?")[0] == 0
    assert read(Match(), "Answer: C#", "C", "Which language is it?")[0] == 0
