"""These scorers measure how much of `expected` a reply has, from 0 to 1, in any script."""

from rapidfuzz.distance import LCSseq
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from monitor.domain.messages import Prompt, Reply
from monitor.scorers.base import Scorer, words


class Bleu(Scorer):
    """The score is sentence BLEU over words, or over characters where a script has no spaces."""

    needs_expected = True

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        answer, *references = (" ".join(words(text)) for text in (reply.text, *prompt.expected))
        bleu = BLEU(tokenize="none", effective_order=True, force=True)
        return min(bleu.sentence_score(answer, references).score / 100, 1.0)


class Chrf(Scorer):
    """The score is chrF, the F-score of character n-grams."""

    needs_expected = True

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return CHRF().sentence_score(reply.text, prompt.expected).score / 100


class Rouge(Scorer):
    """The score is ROUGE-L, the F1 of the longest common subsequence of words."""

    needs_expected = True

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        text = words(reply.text)
        return max(
            2 * LCSseq.similarity(text, wanted) / max(len(text) + len(wanted), 1)
            for wanted in map(words, prompt.expected)
        )
