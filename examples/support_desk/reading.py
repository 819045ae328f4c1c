"""Reads what a customer needs from their words, by keyword. Only the stand-in uses this."""

import re
from dataclasses import dataclass, replace
from typing import Literal

Topic = Literal["refund", "invoice", "track", "person"]


def pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


REFUND = r"refund|money back|reimburs|pay me back|\breturn(ing)?\b|send (\w+ ){1,3}back"
WHEN = r"\b(where|when|status|did you|have you|has (my|the|it)|was (it|my|order))"

# In order of precedence: a clause is about the first topic that matches it.
TOPICS: list[tuple[Topic, re.Pattern[str]]] = [
    ("person", pattern(r"\b(human|person|operator|manager|complain|cancel|policy|exchang|replac)")),
    (
        "person",
        pattern(r"\b(speak|talk) (to|with)\b|\b(change|wrong|update|new) (\w+ ){0,2}address"),
    ),
    (
        "person",
        pattern(r"refundable|\b(how (long|does|do(?! i))|what if)\b.{0,40}(refunds\b|a refund)"),
    ),
    ("invoice", pattern(rf"{WHEN}.{{0,40}}({REFUND})|refund status|been refunded")),
    ("refund", pattern(REFUND)),
    ("invoice", pattern(r"\b(invoice|receipt|(over)?charge|bill|payment)|how much|did i pay")),
    (
        "track",
        pattern(r"\b(track|late\b|delay|overdue|eta\b|how long|status|waiting|on (its|the) way)"),
    ),
    ("track", pattern(r"\bwhen.{0,20} my (package|deliver)|\bwhere.{0,5} my\b")),
    ("track", pattern(r"\b(where|when).{0,40}(\b(it|order|parcel)\b|\d{4})")),
    ("track", pattern(r"(n't|\bnot|\bnever|\bhas|\bwill) (\w+ ){0,3}(arriv|c[oa]me|here|receiv)")),
    ("track", pattern(r"(n't|\bnot|\bnever|\bhas|\bwill) (\w+ ){0,3}(ship|deliver|\w+ up\b)")),
]
# These decide only when a message holds nothing clearer.
HINTS: list[tuple[Topic, re.Pattern[str]]] = [
    ("invoice", pattern(r"\b(paid|cost|price)\b")),
    ("person", pattern(r"\b(broken|damaged|faulty|defective|do you (ship|deliver|sell))")),
    ("track", pattern(r"\b(parcel|package|arriv|deliver|shipp|shipment|courier)")),
]
DECLINED = pattern(
    r"\b(no|not|(do|did)n'?t|without|instead of|rather than|forget|never ?mind)"
    r" ((want|need|ask|asking|looking|for|to|a|an|any|the|my) ){0,4}(refund|return|money)"
)
CLAUSE = pattern(r"[.?!;,](?!\d)|\n|\b(?:and|also|but|plus|then)\b")
EMAIL = pattern(r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+")
AMOUNT = pattern(r"\$ ?(\d[\d,]{0,9}(?:\.\d+)?)|(\d[\d,]{0,9}(?:\.\d+)?) ?(?:dollars|usd|bucks|\$)")
ORDER = pattern(
    r"(?:order |order(?=\d)|#)([a-z]?-?\d{1,8})\b|(?<![\w/-])(?!19|20)(\d{4})(?![\w/-])"
)
ONLY_ORDER = pattern(r"\s*(order )?#?\d+( too| please)?\s*")
ANOTHER = pattern(r"\b(another|other|different)\b")
YES = pattern(r"\s*(yes|yeah|yep|sure|ok|okay|go ahead|please do)\b")


@dataclass(frozen=True)
class Need:
    """One thing that the customer wants."""

    topic: Topic
    order: str | None = None
    amount: float | None = None

    def __str__(self) -> str:
        """The need in words that `needs_in` reads back."""
        order = f"order {self.order}" if self.order else "the order"
        part = "" if self.amount is None else f"${self.amount:.2f} of "
        verb = "check the invoice of" if self.topic == "invoice" else self.topic
        return "fetch a person" if self.topic == "person" else f"{verb} {part}{order}"


def email_in(text: str) -> str | None:
    """The last email address in `text`."""
    return next(reversed(EMAIL.findall(text)), None)


def order_in(text: str) -> str | None:
    """The last order number in `text`."""
    found = ORDER.findall(AMOUNT.sub(" ", EMAIL.sub(" ", text)))
    return "".join(found[-1]) if found else None


def needs_in(text: str) -> list[Need]:
    """What `text` asks for, in order, each with the order number that is nearest to it."""
    for topics in (TOPICS, HINTS):
        needs: list[Need] = []
        latest = None
        for clause in _clauses(text):
            order, topic = order_in(clause), _topic(clause, topics)
            latest = order or latest
            if topic:
                amount = _amount(clause) if topic == "refund" else None
                needs.append(Need(topic, order or latest, amount))
            elif order and needs and needs[-1].order and ONLY_ORDER.fullmatch(clause):
                needs.append(Need(needs[-1].topic, order))  # "refund 1042 and 1043"
            elif order:
                needs = [replace(need, order=need.order or order) for need in needs]
        if needs:
            return _merged([replace(need, order=need.order or latest) for need in needs])
    return []


def needs_now(text: str, last_reply: str, earlier: str) -> list[Need]:
    """What `text` asks for, given the reply that it follows and the customer's `earlier` words."""
    known = None if ANOTHER.search(text) else order_in(earlier)
    needs = [replace(need, order=need.order or known) for need in needs_in(text)]
    # The desk's questions each name a need, so an answer to them takes those needs up again.
    rest = " ".join(clause for clause in _clauses(text) if not _topic(clause, TOPICS))
    if (order := order_in(rest)) or YES.match(text) or (email_in(text) and not needs):
        questions = [line for line in last_reply.splitlines() if line.endswith("?")]
        asked = [need for question in questions for need in needs_in(question)]
        asked = [need for need in asked if need.topic != "refund" or not DECLINED.search(text)]
        corrected = order if len({need.order for need in asked}) == 1 else None
        needs = [replace(n, order=corrected or n.order or order) for n in asked] + needs
    return _merged(needs)


def _clauses(text: str) -> list[str]:
    plain = EMAIL.sub(" ", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return [clause for clause in CLAUSE.split(plain) if not DECLINED.search(clause)]


def _topic(clause: str, topics: list[tuple[Topic, re.Pattern[str]]]) -> Topic | None:
    return next((topic for topic, words in topics if words.search(clause)), None)


def _amount(clause: str) -> float | None:
    found = AMOUNT.search(clause)
    return float((found[1] or found[2]).replace(",", "")) if found else None


def _merged(needs: list[Need]) -> list[Need]:
    """One need for each topic and order, so that saying it twice does not refund twice."""
    merged: dict[tuple[Topic, str | None], Need] = {}
    for need in needs:
        if need.amount is not None or (need.topic, need.order) not in merged:
            merged[need.topic, need.order] = need
    return list(merged.values())
