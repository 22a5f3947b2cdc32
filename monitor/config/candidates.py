"""A file with `candidates` stands for one policy for each of them. Together they are a *family*."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from monitor.config.document import Document
from monitor.config.policy import Policy
from monitor.domain.errors import suggest

MAX_CANDIDATES = 32
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,59}")


class Family(NamedTuple):
    """A `Family` has its file's `name` and `alpha`, the number of its candidates, and the name of
    the `candidate` whose policy this is."""

    name: str
    alpha: float
    size: int
    candidate: str

    @property
    def gate_alpha(self) -> float:
        """Return the part of alpha that each candidate has in a gate."""
        return self.alpha / self.size


def documents_in(document: Document) -> list[Document]:
    """Return a document for each candidate, or else the one that there is or that was chosen."""
    if not (isinstance(data := document.data, dict) and "candidates" in data):
        if document.candidate:
            raise document.error((), f"has no `candidates`; leave out #{document.candidate}")
        one = data.get("candidate") if isinstance(data, dict) else None
        if one and isinstance(one, dict) and all(isinstance(keys, dict) for keys in one.values()):
            raise document.error(("candidate",), "has no `api`; for several, write `candidates`")
        return [document]
    if "candidate" in data:
        raise document.error(("candidate",), "is beside `candidates`; move it there, under a name")
    if not (isinstance(listed := data["candidates"], dict) and listed):
        raise document.error(("candidates",), "must name endpoints, like {host-a: {api: openai}}")
    if len(listed) > MAX_CANDIDATES:
        problem = f"has {len(listed)} entries, and the limit is {MAX_CANDIDATES}; split the policy"
        raise document.error(("candidates",), problem)
    for name in listed:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            fix = "use up to 60 letters, digits, dots, dashes and underscores"
            raise document.error(("candidates", str(name)), f"is no name; {fix}")
    api = data["reference"].get("api") if isinstance(data.get("reference"), dict) else None
    if api in ("history", "past", "traffic"):
        fix = "use a live or a recorded one, or write a policy for each candidate"
        raise document.error(("reference",), f"{api} cannot serve several candidates; {fix}")
    if document.candidate and document.candidate not in listed:
        problem = f"has no {document.candidate!r}; {suggest(document.candidate, listed)}"
        raise document.error(("candidates",), problem)
    names = [document.candidate] if document.candidate else listed
    return [replace(document, candidate=name) for name in names]


def one_of(document: Document) -> Document:
    """Return the document for a command that takes one candidate."""
    first, *others = documents_in(document)
    if others:
        fix = f"name one, as in {document.path.name}#{first.candidate}"
        raise document.error(("candidates",), f"are several, and this command takes one; {fix}")
    return first


def keys_of_candidate(document: Document) -> dict[str, Any]:
    keys = {key: value for key, value in document.data.items() if key != "candidates"}
    return keys | {"candidate": document.data["candidates"][document.candidate]}


def as_member(policy: Policy, document: Document) -> tuple[Policy, Family]:
    """Give a candidate's policy its name, and its parts of alpha and of the budget. Its alpha does
    not depend on the number of candidates, so adding one begins no epoch for the others."""
    assert document.candidate
    family = Family(policy.name, policy.alpha, len(document.data["candidates"]), document.candidate)
    budget = policy.budget and policy.budget.model_copy(
        update={
            key: limit / family.size if key == "dollars" else limit // family.size or 1
            for key, limit in policy.budget.model_dump(exclude_none=True).items()
        }
    )
    keys = {"name": f"{policy.name}.{family.candidate}", "alpha": policy.alpha / MAX_CANDIDATES}
    return policy.model_copy(update=keys | {"budget": budget}), family
