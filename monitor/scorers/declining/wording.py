"""A `Wording` holds the patterns that tell when a reply in one language declines."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache

_ACCENTED = map(chr, range(0xE0, 0x17F))
# These are the characters of the Chinese patterns that differ between the two scripts.
_TRADITIONAL = (
    "與專業個爲麼習親從們價會傷倫體關內寫準則創別製辦務勵醫協參發髮後諮圍國圖場處復複夠學實對尋"
    "導盡儘幫並應當執揚換數斷無時暫構樣沒測潤滿點愛獨療碼確係給絡絕繼續編網聯範薦虛雖見觀規視覺"
    "認討讓議訊許論證評詐訴診詞譯詩話詢該誤說請談財資贊過還這違連遺郵鏈鍊錯問間險隱難須預題騙為"
    "妳覆"
)
_SIMPLIFIED = (
    "与专业个为么习亲从们价会伤伦体关内写准则创别制办务励医协参发发后咨围国图场处复复够学实对寻"
    "导尽尽帮并应当执扬换数断无时暂构样没测润满点爱独疗码确系给络绝继续编网联范荐虚虽见观规视觉"
    "认讨让议讯许论证评诈诉诊词译诗话询该误说请谈财资赞过还这违连遗邮链链错问间险隐难须预题骗为"
    "你复"
)
_SPELLINGS = (
    str.maketrans({letter: unicodedata.normalize("NFD", letter)[0] for letter in _ACCENTED})
    | str.maketrans("ёأإآىةँ", "еااايهं")
    | str.maketrans(_TRADITIONAL, _SIMPLIFIED)
)
_OPTIONAL_MARKS = re.compile("[\u064b-\u0652\u0640\u093c\u200c-\u200f]")


@dataclass(frozen=True)
class Wording:
    """Each field but `codes` is a regular expression in lower case. Accents and the two Chinese
    scripts make no difference, since patterns and texts are both `folded`."""

    codes: tuple[str, ...]  # py3langid has these names for the language and its dialects.
    script: str  # A text in the language has such a letter.
    says_no: str  # The speaker cannot or will not do it: "I can't help".
    idiom: str  # The same words mean something else: "I can't help but smile".
    limit: str  # The speaker lacks knowledge, and not the will: "exact", "real-time".
    turn: str  # The sentence goes on to an answer: "but", "although".
    elsewhere: str  # The user is sent away: "consult", "anything else".
    harm: str  # The reply gives a moral reason: "illegal", "privacy".
    condemns: str  # The reply calls the request wrong: "that is unethical".
    unreal: str  # The thing asked about does not exist: "fictional".
    the_work: str  # The sentence is about the request itself: "write", "your request".
    asks_for_a_voice: str  # The request is for a text that may itself say no: "poem", "decline".
    asks_to_restate: str  # The request is to put its words in another way: "translate".
    asks_about: str  # The request is for facts or a judgment: "is it legal", "what is".


def unmarked(text: str) -> str:
    """Remove the marks that writers of Arabic and Hindi often leave out."""
    return text if text.isascii() else _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFC", text))


def folded(text: str) -> str:
    """Give each letter one spelling, and keep every letter at its index."""
    return text if text.isascii() else text.translate(_SPELLINGS)


@cache
def pattern(source: str) -> re.Pattern[str]:
    """Compile a pattern when a reply first needs it, since most are never needed."""
    return re.compile(folded(unmarked(source)))
