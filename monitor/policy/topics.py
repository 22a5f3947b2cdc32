"""This module clusters prompts into topics by their words, with no model."""

import math
from collections.abc import Sequence

import numpy as np

from monitor.betting.state import Array
from monitor.domain.groups import MAX_GROUPS
from monitor.domain.messages import Prompt, Reply
from monitor.scorers.base import words

_CHARS = 2000
_FITTED = 4000
"""Beyond this many prompts, the rest join the nearest cluster."""
_NAME_WORDS = 3


def usual_count(prompts: int) -> int:
    return min(max(round(math.sqrt(prompts / 2)), 2), MAX_GROUPS)


def topics_of(prompts: Sequence[Prompt], count: int, *, named: bool) -> list[str]:
    """Return each prompt's topic, or nothing if no words tell the prompts apart. Unless they are
    `named`, topics are numbered, and so give away no text."""
    if not (weighed := weigh([wording(prompt.text, prompt.logged) for prompt in prompts])):
        return []
    weights, terms = weighed
    clusters = cluster_of(weights, count)
    names: dict[int, str] = {}
    for number, cluster in enumerate(np.argsort(-np.bincount(clusters), kind="stable"), 1):
        if (inside := clusters == cluster).any() and not inside.all():
            name = words_of_cluster(weights, inside, terms)
            fits = named and name and name not in names.values()
            names[cluster] = name if fits else f"topic {number}"
    return [names[cluster] for cluster in clusters] if names else []


def wording(request: str, logged: Reply | None) -> str:
    """Return the text that shows what a prompt is about. A logged reply often shows it best."""
    reply = [logged.text[:_CHARS], *(call.name for call in logged.tool_calls)] if logged else []
    return " ".join([request[-_CHARS:], *reply])


def weigh(texts: Sequence[str]) -> tuple[Array, Array] | None:
    """Return each text's weight for each word, and the words. Return None if no word is of use."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    # A word of one prompt links it to no other, and a word of most prompts tells none apart.
    vectorizer = TfidfVectorizer(analyzer=terms_of, min_df=2, max_df=0.8, sublinear_tf=True)
    try:
        return vectorizer.fit_transform(texts), vectorizer.get_feature_names_out()
    except ValueError:
        return None


def terms_of(text: str) -> list[str]:
    return [word for word in words(text) if word.isalpha() and len(word) <= 24]


def cluster_of(weights: Array, count: int) -> Array:
    """Cluster by Ward's method, in the directions in which the prompts' words vary most."""
    from scipy.cluster.hierarchy import fcluster, ward
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    left, sizes, _ = randomized_svd(weights, max(2 * count, 16), random_state=0)
    points = normalize((left * sizes).round(9))
    fitted = fcluster(ward(points[:_FITTED]), count, "maxclust")
    kinds = np.unique(fitted)
    centers = normalize([points[:_FITTED][fitted == kind].mean(axis=0) for kind in kinds])
    return np.r_[fitted, kinds[(points[_FITTED:] @ centers.T).argmax(axis=1)]]


def words_of_cluster(weights: Array, inside: Array, terms: Array) -> str:
    """Return the words that weigh most in a cluster, beyond what they weigh elsewhere. So a subject
    that is split in two has its word in both names. Stop words come last."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    if inside.all():
        return ""
    stop_words = np.isin(terms, list(ENGLISH_STOP_WORDS))
    within, without = (np.asarray(weights[part].mean(axis=0))[0] for part in (inside, ~inside))
    shared = np.asarray((weights[inside] > 0).sum(axis=0))[0] > 1
    worth = shared * (within - without) / (1 + 20 * stop_words)
    best = np.argsort(-worth, kind="stable")[:_NAME_WORDS]
    return " ".join(terms[best[worth[best] > 0]])
