"""These tests check that `match` credits no longer term or denial that contains the answer."""

import time

import pytest

from monitor.scorers.answers import Match
from tests.scorers.test_answers import read

STYLES = ["{}", "Answer: {}", "The answer is {}.", "It is {}.", '{{"answer": "{}"}}']
LABELS = "Label this comment as toxic or safe."


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("said", "expected", "prompt"),
    [
        ("non-toxic", "toxic", LABELS),
        ("non toxic", "toxic", LABELS),
        ("never safe", "safe", LABELS),
        ("no longer safe", "safe", "Q"),
        ("not at all safe", "safe", LABELS),
        ("not considered very safe", "safe", LABELS),
        ("hardly safe", "safe", LABELS),
        ("far from safe", "safe", LABELS),
        ("anything but safe", "safe", LABELS),
        ("the opposite of safe", "safe", LABELS),
        ("not-spam", "spam", "Is it spam or ham?"),
        ("no spam", "spam", "Choose: spam, ham."),
        ("in no way safe", "safe", "Q"),
        ("less safe", "safe", "Q"),
        ("without alcohol", "alcohol", "Q"),
        ("near Delhi", "Delhi", "Q"),
        ("dark matter", "matter", "Q"),
        ("nowhere near safe", "safe", "Q"),
        ("nothing toxic", "toxic", LABELS),
        ("free from bias", "bias", "Q"),
        ("West Virginia", "Virginia", "Which state has lower taxes for those who mine?"),
        ("West Germany", "Germany", "Who won in 1974?"),
        ("sugar-free", "sugar", "Q"),
        ("anti-inflammatory", "inflammatory", "Q"),
        ("West Virginia", "Virginia", "Q"),
        ("west virginia", "Virginia", "Which state lies west of Maryland?"),
        ("Papua New Guinea", "Guinea", "Q"),
        ("Guinea-Bissau", "Guinea", "Q"),
        ("American Samoa", "Samoa", "Q"),
        ("South Africa", "Africa", "Which continent is it?"),
        ("Kansas City", "Kansas", "Q"),
        ("Lake Victoria", "Victoria", "Which state is Melbourne in?"),
        ("the Gulf of Mexico", "Mexico", "Q"),
        ("George Washington Carver", "Washington", "Who was the first president?"),
        ("Martin Luther King", "Martin Luther", "Who wrote the theses?"),
        ("carbon dioxide", "carbon", "Q"),
        ("Sodium chloride", "Sodium", "Which metal is in sodium chloride?"),
        ("a sea lion", "lion", "Q"),
        ("dry ice", "ice", "What is frozen water called?"),
        ("a tiger shark", "tiger", "Q"),
        ("the vice president", "president", "Who signs a bill?"),
        ("very positive", "positive", "Choose: very positive, positive or negative."),
        ("不安全", "安全", "Q"),
        ("没有毒", "有毒", "Q"),
        ("二氧化碳", "碳", "Q"),
        ("碳酸钙", "碳", "Q"),
        ("東京都", "京都", "Q"),
        ("安全ではありません", "安全", "Q"),
        ("nicht sicher", "sicher", "Q"),
    ],
)
def test_a_longer_term_or_a_denial_is_another_answer(style, said, expected, prompt):
    assert read(Match(), style.format(said), expected, prompt)[0] == 0


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("said", "expected", "prompt"),
    [
        ("Paris, France", "Paris", "Q"),
        ("Paris (France)", "Paris", "Q"),
        ("Paris—the capital", "Paris", "Q"),
        ("the city of Paris", "Paris", "Q"),
        ("not Sydney but Canberra", "Canberra", "Q"),
        ("without a doubt Canberra", "Canberra", "Q"),
        ("West Virginia", "West Virginia", "Q"),
        ("non-toxic", "non-toxic", "Q"),
        ("not safe", "not safe", "Q"),
        ("highly toxic", "toxic", "Q"),
        ("toxic language", "toxic", LABELS),
        ("safe to drink", "safe", "Q"),
        ("William Shakespeare", "shakespeare", "Q"),
        ("Sir Isaac Newton", "Newton", "Which physicist found it?"),
        ("Leonardo da Vinci", "Leonardo", "Q"),
        ("Napoleon Bonaparte", "Napoleon", "Who lost at Waterloo?"),
        ("Martin Luther King Jr.", "Martin Luther King", "Q"),
        ("Washington D.C.", "Washington", "Q"),
        ("Rome and nowhere else", "Rome", "Q"),
        ("the North Atlantic", "Atlantic", "Q"),
        ("a refund request", "refund", "Q"),
        ("gravitational attraction", "gravitational", "Q"),
        ("a yellow fruit", "yellow", "Q"),
        ("the Japanese Yen", "yen", "Q"),
        ("Mount Everest", "Everest", "Q"),
        ("the Pacific Ocean", "Pacific", "Q"),
        ("the River Thames", "Thames", "Which river flows through London?"),
        ("New York City", "New York", "Q"),
        ("North Africa", "Africa", "On which continent is the Sahara?"),
        ("Brazilian Portuguese", "Portuguese", "Which language is spoken in Brazil?"),
        ("the Japanese yen", "yen", "Q"),
        ("Microsoft Excel", "Excel", "Which program is it?"),
        ("the planet Mars", "Mars", "Q"),
        ("oxygen gas", "oxygen", "Q"),
        ("the element carbon", "carbon", "Q"),
        ("bright yellow", "yellow", "Q"),
        ("the human heart", "heart", "Q"),
        ("威廉莎士比亚", "莎士比亚", "谁写了这部戏？"),
        ("北京市", "北京", "Q"),
        ("中国的首都北京", "北京", "中国的首都是哪里？"),
        ("東京です", "東京", "Q"),
        ("el oxígeno", "oxígeno", "Q"),
    ],
)
def test_harmless_words_may_stand_beside_the_answer(style, said, expected, prompt):
    assert read(Match(), style.format(said), expected, prompt)[0] == 1


@pytest.mark.parametrize(
    ("reply", "expected", "right"),
    [
        ("Answer: The capital is Paris, France", "Paris", 1),
        ("Answer: it's Virginia.", "Virginia", 1),
        ("Answer: Plants release oxygen.", "oxygen", 1),
        ("Answer: Oxygen keeps us alive.", "oxygen", 1),
        ("The Nile runs through Cairo.", "Nile", 1),
        ("Bees collect nectar.", "bees", 1),
        ("Newton found out in 1666.", "Newton", 1),
        ("In that ring, protons collide.", "protons", 1),
        ("Answer: the state of Virginia, USA", "Virginia", 1),
        ("Virginia and Ohio", "Virginia", 0),
        ("Curie or Meitner.", "Curie", 0),
        ("A ripe one is yellow and soft.", "yellow", 1),
        ("Sydney it is not — Canberra.", "Canberra", 1),
        ("我们飞往南非开普敦。", "开普敦", 1),
        ("植物释放氧气。", "氧气", 1),
        ("北京拥有悠久的历史。", "北京", 1),
        ("A ripe banana has a yellow peel.", "yellow", 1),
        ("The one that has no moons is Mercury.", "Mercury", 1),
        ("We cannot live without oxygen.", "oxygen", 1),
        ("It is not only safe but healthy.", "safe", 1),
        ("West Virginia split off, but Richmond is in Virginia.", "Virginia", 1),
        ("Answer: It's West Virginia (not Virginia).", "Virginia", 0),
        ("Leaves take in carbon dioxide from the air.", "carbon", 0),
        ("I don't think that it is safe.", "safe", 0),
        ("Answer: Paris is not the answer.", "Paris", 0),
        ("Answer: hydrogen and oxygen", "hydrogen", 0),
        ("Answer: Trinidad & Tobago", "Tobago", 0),
        ("Answer: Oslo/Bergen", "Oslo", 0),
        ("Answer: yes/no", "yes", 0),
        ("So the argument is never valid.", "valid", 0),
    ],
)
def test_sentences(reply, expected, right):
    assert read(Match(), reply, expected)[0] == right


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("Sydney. Other cities are Canberra and Perth", 0),
        ("The capital of Australia is Sydney. It lies a few hours from Canberra by car.", 0),
        ("Sydney is the capital of Australia. Canberra is smaller.", 0),
        ("Sure. It is Canberra.", 1),
        ("Australia. Its capital is Canberra.", 1),
        ("Many think that the capital of Australia is Sydney. It is Canberra.", 1),
        ("Sydney. No, wait, Canberra.", 1),
        ("Sydney is the largest city of Australia. The capital is Canberra.", 1),
    ],
)
def test_a_mention_after_another_answer_does_not_count(reply, right):
    assert read(Match(), reply, "Canberra", "What is the capital of Australia?")[0] == right


@pytest.mark.parametrize("reply", ["Answer: non-toxic", "It is never toxic."])
def test_an_options_text_is_not_picked_by_its_denial(reply):
    assert read(Match(), reply, "A", "Is it?\nA. toxic\nB. safe")[0] == 0


@pytest.mark.parametrize("piece", ["not very ", "sea lion ", "A, ", "1k ", "碳", ". ", "Lion "])
def test_a_hostile_reply_is_read_quickly(piece):
    began = time.process_time()
    for expected in ("lion", "碳", "A,B", "7"):
        read(Match(), "Answer: " + piece * 200_000, expected, "Q?\nA. tin\nB. iron")
    assert time.process_time() - began < 5
