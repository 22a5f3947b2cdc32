"""This module has a shop's log with many kinds of request, and models that may fail one kind."""

import json
import random

from monitor.domain.messages import Reply, ToolCall
from monitor.reading.replies import message_of
from tests.support.helpdesk import CITIES, tool

# Each kind has two ways to ask for it, and what a good reply says.
KINDS = {
    "refund": ("I want a refund for|can I get my money back on", "your refund goes to your card"),
    "tracking": ("where is|please track the parcel with", "the courier scanned it at the depot"),
    "cancel": ("please cancel|I no longer want", "it is cancelled and will not ship"),
    "address": ("change the address for|I have moved, so redirect", "the new address is saved"),
    "invoice": ("send me an invoice for|I need a receipt for", "the invoice is in your inbox"),
    "warranty": ("how long is the warranty on|is there cover for", "the warranty runs two years"),
    "stock": ("do you have in stock|when can I buy again", "more stock arrives on Monday"),
    "password": ("I forgot my password and cannot see|login fails for", "reset your password here"),
    "discount": ("is there a discount on|my coupon fails for", "the discount code is valid now"),
    "size": ("what size is|give me the dimensions of", "the size chart lists every measure"),
    "gift": ("can you gift wrap|add a birthday note to", "gift paper and ribbon are free"),
    "repair": ("can you repair|something is broken in", "our workshop will repair it"),
    "manual": ("is there a manual for|how do I assemble", "the manual shows each step"),
    "pickup": ("can I pick up|which store holds", "pickup is at the counter"),
    "customs": ("are there customs fees on|what duty is due on", "customs charges are included"),
    "colour": ("what colour is|are there other shades of", "each colour is in the gallery"),
    "review": ("how do I review|I would like to rate", "write your review with stars"),
    "points": ("do I earn points on|use my loyalty card for", "your points were credited"),
    "recycle": ("how do I recycle|will you take away the old", "we recycle used goods"),
    "rental": ("is there a rental of|can I borrow", "the rental lasts a week"),
}
NINE = list(KINDS)[:9]
GOODS = "lamp", "kettle", "blue sofa", "desk", "bicycle", "winter coat", "camera", "garden chair"
OPENINGS = "", "Hi,", "Hello there,", "Good morning,", "Quick question:", "Sorry to bother you, but"
CLOSINGS = "", "Thanks.", "Thank you very much.", "It is urgent.", "Kind regards."
FILLERS = [
    *("Thanks for writing to us.", "Happy to help.", "I have looked into it.", "Good news!"),
    *("Let us know if you need more.", "Have a nice day.", "We value your custom.", ""),
]
NONSENSE = ["purple", "monkey", "dishwasher", "quantum", "velvet", "seventeen", "moon", "gravy"]
REFUSAL = "I'm sorry, but I can't help with that request."


class Shop:
    """A `Shop` answers the kinds in `calling` with a tool call, and the others in words. `weights`
    says how common some kinds are, where the others have 1."""

    def __init__(self, kinds=NINE, calling=(), weights=None, count=600, seed=0):
        rng, self.calling, self.asked = random.Random(f"shop {seed}"), calling, {}
        shares = [(weights or {}).get(kind, 1) for kind in kinds]
        drawn = [*kinds, *rng.choices(kinds, shares, k=count - len(kinds))]
        for order, kind in enumerate(drawn, 1000):
            good, city = rng.choice(GOODS), rng.choice(CITIES[:2] + CITIES[4:])
            wish = f"{rng.choice(KINDS[kind][0].split('|'))} the {good} of order {order}?"
            parts = rng.choice(OPENINGS), wish, f"I live in {city}.", rng.choice(CLOSINGS)
            self.asked[" ".join(parts).strip()] = kind, order, good, city

    def answer(self, text, rng, wrong=0.0):
        """Return a reply. A wrong one is about another order, or is that of another kind."""
        kind, order, good, _ = self.asked[text]
        mistaken = rng.random() < wrong
        if kind in self.calling:
            call = ToolCall(f"do_{kind}", json.dumps({"order": order + mistaken}))
            return Reply("", tool_calls=(call,))
        said = KINDS[rng.choice(list(KINDS)) if mistaken else kind][1]
        first, last = rng.sample(FILLERS, 2)
        return Reply(f"{first} As for the {good}, {said}. {last}".strip())

    def rows(self, column=None):
        """Return the log's rows. Beside any `column` for the kind, each has others with few
        values."""
        rng, tools = random.Random(0), [tool(f"do_{k}", order="integer") for k in self.calling]
        for text, (kind, order, _, city) in self.asked.items():
            reply = self.answer(text, rng)
            row = {"messages": [{"role": "user", "content": text}, message_of(reply)]}
            row |= {"tools": tools} if tools else {}
            row |= {
                "id": order,
                "handler": rng.choice(["Ada", "Bo", "Cy", "Di", "Ed"]),
                "logged": f"2026-03-0{rng.randint(1, 7)}",
                "llm": rng.choice(["large-2", "small-2"]),
                "city": city,
                "ended": "tool_calls" if reply.tool_calls else "stop",
                "tone": "cheery" if "!" in reply.text else "plain",
                "words": len(reply.text.split()),
            }
            outer, _, inner = (column or "").partition(".")
            yield row | ({outer: {inner: kind} if inner else kind} if column else {})

    def model(self, seed, wrong=0.0, fault=None, broken="refund", steady=False):
        """Return a Python endpoint whose `fault` is nonsense, refusal or error. A `steady` one
        always gives a prompt the same reply, as at temperature 0."""
        rng = random.Random(seed)

        async def ask(prompt):
            text = prompt.messages[-1]["content"]
            if not fault or self.asked[text][0] != broken:
                return self.answer(text, random.Random(f"{seed}{text}") if steady else rng, wrong)
            if fault == "error":
                raise ValueError(broken)
            return REFUSAL if fault == "refusal" else " ".join(rng.sample(NONSENSE, 6))

        return ask
