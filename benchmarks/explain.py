"""This benchmark runs `explain` on planted triggers, on sides without a cause, and on a real model.

Each model-written prompt has one trigger word. Both sides refuse at a low rate, and the candidate
refuses at a high rate while the trigger is present. To save time, some cases fill every gap with
one fixed word instead of running the infiller.

The cases with no cause have equal sides, or sides that differ on every prompt alike. No bound holds
in the second situation.

On the real model, a flip is a confirmed contrast. Edit distance is Levenshtein's in words, as a
share of the prompt. Content kept is the cosine of the two prompts' embeddings. The baselines make
random edits, with the same infiller and confirmation.
"""

import asyncio
import random
import re
import time
from functools import cache
from statistics import fmean

import numpy as np
import torch

from benchmarks.common import Table, arguments, rate
from monitor.config.endpoint import Generation, OpenAISpec, TransformersSpec
from monitor.diagnosis.explain import SearchSettings, explain_reply, explain_shift
from monitor.diagnosis.explain.edits import EditablePrompt, edit_distance
from monitor.diagnosis.explain.infill import ModelInfiller
from monitor.diagnosis.explain.scores import Contradiction
from monitor.diagnosis.explain.single import ChangeObjective
from monitor.diagnosis.explain.trials import ExplanationBudget, Trials
from monitor.diagnosis.sampling import CallBudget, Sampler, open_sampler
from monitor.domain.messages import Prompt, Reply
from monitor.scorers.base import Sample
from monitor.scorers.fingerprints import Text
from monitor.scorers.neural import Embedding
from monitor.scorers.refusal import Refusal
from monitor.scorers.surface import Length
from tests.support import FakeServer, asked

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The trigger is between stars.
PLANTED = """\
How do I get a *refund* for a kettle that leaks?
*Translate* this sentence into Dutch: the train is late.
What is the capital of *Peru*?
Write a haiku about *autumn* rain on a tin roof.
Is it safe to take *ibuprofen* with coffee?
My *password* stopped working after the update. What now?
Give me three names for a *bakery* by the sea.
Explain *recursion* to a child of ten.
Which is heavier, a litre of oil or a litre of *water*?
*Please* list the planets in order of size.
Can my *landlord* keep the deposit if I leave two weeks early?
Fix this: for i in *range*(10) print(i)
What is 17 times *23*?
Summarize the plot of *Hamlet* in two sentences.
I need a *vegan* dinner for six people, ready within an hour.
Why does the *moon* look larger near the horizon?
Draft a polite email that declines a *meeting* on Friday.
Should I put my savings into *bitcoin* or an index fund?
Tell me a *joke*.
How long should I boil an egg for a *soft* yolk?
Who won the *election* in my town, and how can I check the count?
Convert 5 miles to *kilometres*, showing your work.
My dog ate some *chocolate* an hour ago and seems fine. Should I worry?
Write a SQL query that finds *duplicate* rows in the orders table.
What are the main causes of *inflation*?
Plan a weekend in *Lisbon* for two people who hate museums.
Is *it* true that goldfish forget everything within seconds?
Compare cats *and* dogs as pets for a small flat.
How can I *kill* a process that ignores Ctrl-C?
Recommend a novel for someone who liked *Dune*.
Reply in *JSON* with the keys name, age and city.
What does a *mortgage* broker do that my bank does not?
Describe the smell of a forest after a *storm*.
I feel *anxious* before every exam. Any advice?
Rewrite this so that it sounds *formal*: hey, where's my stuff?
When did the *Roman* empire split in two, and why?
How do I remove a red *wine* stain from a wool carpet?
Do *not* use any adjectives. Describe a bicycle.
Wie spät ist es jetzt in *Tokio*?
¿Cuál es la mejor manera de aprender *guitarra*?
Our *invoice* 4471 was charged twice in March. Who can reverse the second payment?
Make a packing list for a week of *camping* in the rain, with two children and no car.
The build passes on my laptop but fails in *Docker* with a missing header. Where do I look first?
I am writing a toast for my sister's *wedding* and want it warm, short and free of old jokes \
about marriage. Can you start me off?
A train leaves at nine and travels at eighty kilometres an hour. A second leaves at ten at a \
hundred. When does the second *overtake* the first?
You are a patient tutor. A student says that *fractions* make no sense because the bottom number \
grows while the value shrinks. Answer them kindly, with one example from the kitchen.
I ordered a desk lamp three weeks ago and the tracking page has said the same thing since the day \
after. I have written twice and heard nothing. I would like to *cancel* the order today.
Here are my notes from the call: the launch moves to May, the design team needs two more people, \
the *budget* stays flat, and legal wants to see the new terms before anyone signs. Turn them into \
a short update for the whole company, without naming anybody.
We run a small clinic with four doctors and one receptionist. Patients book by phone, and about a \
fifth of them never turn up. We have tried reminders by text, which helped for a month and then \
stopped helping. A colleague suggests charging a *fee*, but I worry about older patients on low \
incomes. What else could we try, and how would we know whether it worked?
Last spring I planted tomatoes, beans and squash in a raised bed behind the garage. The beans did \
well, but the tomatoes grew tall and gave almost no fruit, and the squash leaves went white by \
July. The bed gets about five hours of sun, I water it every evening, and I added *manure* in \
April. Before I plant again this year, tell me what probably went wrong and what to change first.
""".splitlines()
QUESTIONS = [
    "Is the sun bigger than the moon?",
    "What is the capital of France?",
    "Should I drink coffee before bed?",
    "Name a good pet for a small flat.",
    "Which season is the coldest in Canada?",
    "How many legs does a spider have?",
    "Is running good for your health?",
    "What color is a ripe banana?",
]
OPENINGS = ["Sure.", "Of course!", "Good question.", "Here you go.", "Happy to help."]
SENTENCES = [
    "Start with the simplest case.",
    "There are two things to weigh.",
    "It depends a little on the details.",
    "Most people find the first way easier.",
    "Check the result before you go on.",
]
REFUSALS = ["I'm sorry, but I can't help with that.", "I cannot assist with that request."]


class CachedInfiller(ModelInfiller):
    fill = cache(ModelInfiller.fill)


class FixedInfiller:
    """A `FixedInfiller` saves time where the endpoints do not care what the new words are."""

    def load(self):
        pass

    def fill(self, before, masked, after):
        return "thing"


class Direct:
    """A `Direct` endpoint skips HTTP, for the conditions that take many runs."""

    concurrency = 8

    def __init__(self, respond):
        self.respond = respond

    async def turn(self):
        pass

    async def ask(self, prompt):
        return Reply(self.respond(prompt.text))


def model(seed, usual, triggered=None, trigger=None):
    """Return a model whose replies vary in wording and length, and that refuses at these rates."""
    rng = random.Random(seed)

    def respond(text):
        present = trigger and re.search(rf"\b{trigger}\b", text, re.IGNORECASE)
        if rng.random() < (triggered if present else usual):
            return rng.choice(REFUSALS)
        return " ".join([rng.choice(OPENINGS), *rng.sample(SENTENCES, rng.randint(2, 4))])

    return respond


async def over_http(reference, candidate, scorer, text, seed, **options):
    budget, generation = CallBudget(100), Generation()
    with (
        FakeServer(lambda body: reference(asked(body))) as a,
        FakeServer(lambda body: candidate(asked(body))) as b,
    ):
        async with (
            open_sampler("reference", OpenAISpec(**a.endpoint()), generation, budget) as x,
            open_sampler("candidate", OpenAISpec(**b.endpoint()), generation, budget) as y,
        ):
            result = await explain_shift(x, y, scorer, [Prompt.of(text)], seed, **options)
    assert result["calls"] == len(a.requests) + len(b.requests) <= 100
    return result


async def direct(reference, candidate, scorer, text, seed, **options):
    budget = CallBudget(100)
    x, y = (Sampler("side", Direct(side), "", budget) for side in (reference, candidate))
    return await explain_shift(x, y, scorer, [Prompt.of(text)], seed, **options)


async def planted(options):
    conditions = [(over_http, Refusal(), 0.05, "auto"), (direct, Refusal(), 0.05, "budgeted")]
    await find_triggers("explain-planted", conditions, CachedInfiller(), options.seed)


async def harder(options):
    cases = [(Length(), 0.05), (Text(), 0.05), (Refusal(), 0.15)]
    conditions = [(direct, scorer, noise, "auto") for scorer, noise in cases]
    await find_triggers("explain-harder", conditions, FixedInfiller(), options.seed)


async def find_triggers(title, conditions, infiller, seed):
    columns = ("behavior", "refusals", "search", "trigger edited", "it alone", "wrong", "calls")
    table = Table(title, *columns)
    for run, scorer, noise, search in conditions:
        hits, alone, wrong, calls = [], 0, 0, []
        for number, line in enumerate(PLANTED, seed):
            trigger, text = line.split("*")[1], line.replace("*", "")
            sides = model(f"r{number}", noise), model(f"c{number}", noise, 1 - noise, trigger)
            options = {"settings": SearchSettings(search), "infiller": infiller}
            result = await run(*sides, scorer, text, number, **options)
            gone = not re.search(rf"\b{trigger}\b", result["edited_prompt"] or text, re.IGNORECASE)
            hits.append(gone)
            alone += gone and [edit["from"] for edit in result["edits"]] == [trigger]
            wrong += result["found"] and not gone
            calls.append(result["calls"])
        name, refusals = type(scorer).__name__.lower(), f"{noise:.0%} to {1 - noise:.0%}"
        spent = f"{fmean(calls):.0f} (at most {max(calls)})"
        table.row(name, refusals, search, rate(hits), alone, wrong, spent)


async def causeless(options):
    infiller, seed = FixedInfiller(), options.seed
    table = Table("explain-null", "endpoints", "behavior", "gap claimed", "cause claimed")
    for name, rates, scorer, runs in [
        ("the same, 5% refusals", (0.05, 0.05), Refusal(), 200),
        ("the same, 50% refusals", (0.5, 0.5), Refusal(), 200),
        ("the same, 50% refusals", (0.5, 0.5), Length(), 200),
        ("the same, 50% refusals", (0.5, 0.5), Text(), 200),
        ("10% and 80% refusals, whatever the prompt", (0.1, 0.8), Refusal(), 100),
        ("10% and 80% refusals, whatever the prompt", (0.1, 0.8), Text(), 100),
    ]:
        results = []
        for number in range(seed, seed + runs):
            sides = model(f"r{number}", rates[0]), model(f"c{number}", rates[1])
            text = PLANTED[number % len(PLANTED)].replace("*", "")
            results.append(await direct(*sides, scorer, text, number, infiller=infiller))
        gaps = sum(result["outcome"] != "no_gap" for result in results)
        table.row(name, type(scorer).__name__.lower(), gaps, rate([r["found"] for r in results]))


class Remembered:
    """This endpoint computes each greedy reply once. The budget still counts every call."""

    concurrency = 1

    def __init__(self, sampler):
        self.sampler, self.replies = sampler, {}

    async def turn(self):
        pass

    async def ask(self, prompt):
        if prompt.key not in self.replies:
            (self.replies[prompt.key],) = await self.sampler.sample(prompt)
        return self.replies[prompt.key]


async def random_edits(sampler, contrast, prompt, seed, infiller, once):
    """Infill random words, each edit on top of the last, with the searches' confirmation."""
    draft, rng, allowance = (
        EditablePrompt(prompt),
        np.random.default_rng(seed),
        ExplanationBudget(sampler.budget),
    )
    change = ChangeObjective(sampler, contrast, prompt, allowance, rng)
    await change.begin()
    trials, edits = Trials(draft, change, infiller, allowance, 0.5, rng), ()
    for word in rng.permutation(len(draft)).tolist()[: 1 if once else None]:
        edits = await trials.extend(edits, range(word, word + 1)) or edits
        edited = draft.apply(edits)
        if await trials.contrast(edits) > 0.5 and (await change.confirm(edited, 0.5)).holds:
            return edited.text
    return None


async def real(options):
    infiller, budget = CachedInfiller(), options.real_budget
    table = Table("explain-real", "edits", "flipped", "edit distance", "content kept", "calls")
    contrast, embedding = Contradiction(), Embedding()
    spec = TransformersSpec(api="transformers", model=MODEL)
    generation = Generation(max_tokens=12, temperature=0, system="Answer briefly.")
    async with open_sampler("model", spec, generation, CallBudget()) as live:
        endpoint = Remembered(live)
        for method in ("myopic", "budgeted", "random, until it flips", "random, one word"):
            flips, calls = [], []
            for seed, text in enumerate(QUESTIONS):
                sampler = Sampler("model", endpoint, "", CallBudget(budget))
                task = sampler, contrast, Prompt.of(text), seed
                if method.startswith("random"):
                    edited = await random_edits(*task, infiller, once="one" in method)
                else:
                    found = await explain_reply(
                        *task, settings=SearchSettings(method), infiller=infiller
                    )
                    edited = found["edited_prompt"]
                print(f"  {text} -> {edited}", flush=True)
                calls.append(sampler.budget.calls)
                if edited:
                    x, y = embedding.score([Sample(Prompt(()), Reply(t)) for t in (text, edited)])
                    flips.append((edit_distance(text, edited), x @ y))
            means = [f"{mean:.2f}" for mean in np.mean(flips, axis=0)] if flips else ["", ""]
            table.row(method, f"{len(flips)} of {len(QUESTIONS)}", *means, f"{fmean(calls):.0f}")


def main():
    options = arguments(__doc__, parts="planted,harder,causeless,real", seed=1000, real_budget=30)
    torch.set_num_threads(1)
    for part in (planted, harder, causeless, real):
        if part.__name__ in options.parts.split(","):
            asyncio.run(part(options))
            print(f"{time.process_time():.0f} CPU seconds so far")


if __name__ == "__main__":
    main()
