"""Measures IntentModel on CLINC150 (Larson et al., EMNLP 2019; CC BY 3.0).

    python benchmarks/intent.py DATA

DATA holds clinc150-data_full.json.gz and clinc150-domains.json, from github.com/clinc/oos-eval.
The exit status is 1 if a target is missed.
"""

import argparse
import gzip
import json
import random
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

import anyio
import numpy as np

from batonpass.core.messages import Request, transfer
from batonpass.models.intent import IntentModel
from batonpass.models.intent.classifier import Classifier
from batonpass.models.intent.encoder import Encoder

MINILM = "Xenova/all-MiniLM-L6-v2"
DRAWS = {3: 200, 5: 100, 10: 40, 20: 15, 50: 5, 100: 3}


def read(folder):
    domains = json.loads((folder / "clinc150-domains.json").read_text())
    splits = defaultdict(lambda: defaultdict(list))
    raw = json.loads(gzip.decompress((folder / "clinc150-data_full.json.gz").read_bytes()))
    for split, rows in raw.items():
        for text, intent in rows:
            splits[split][intent].append(text)
    return domains, splits


def merge(groups, split, first=None):
    return {name: [t for i in group for t in split[i][:first]] for name, group in groups.items()}


async def ask(model, queries, strays):
    """Accuracy, strays caught, and CPU and wall milliseconds a query, as a Router would ask."""
    cpu, wall = [], []

    async def calls(text):
        started = time.process_time(), time.perf_counter()
        reply = await model.respond(Request("lead", (), targets=[*queries], user_text=text), None)
        cpu.append(1000 * (time.process_time() - started[0]))
        wall.append(1000 * (time.perf_counter() - started[1]))
        return reply.calls

    right = [await calls(t) == transfer(a).calls for a, texts in queries.items() for t in texts]
    caught = [not await calls(text) for text in strays]
    return np.mean(right), np.mean(caught), cpu, wall


def by_domain(domains, splits):
    print("10 domains, the first 10 training examples of each intent, the test split")
    model = IntentModel(merge(domains, splits["train"], 10))
    started = time.process_time()
    model.load()
    print(f"  loading and learning: {time.process_time() - started:.1f} s of CPU")
    met = True
    for label in ("default", "tuned on validation"):
        if label != "default":
            model.tune(merge(domains, splits["val"]))
        queries = merge(domains, splits["test"])
        right, caught, cpu, wall = anyio.run(ask, model, queries, splits["oos_test"]["oos"])
        print(
            f"  threshold {model.threshold:.3f} ({label}): {right:.1%} right (target 91%), "
            f"{caught:.1%} of out-of-scope caught (70%), {np.mean(cpu):.1f} ms of CPU a query "
            f"(30); wall time: median {np.median(wall):.1f} ms, p99 {np.quantile(wall, 0.99):.1f}",
            flush=True,
        )
        met &= right >= 0.91 and caught >= 0.70 and np.mean(cpu) < 30
    return met


def compare(encode, examples, queries, strays):
    """Accuracy of the nearest centroid and of the defaults, and the strays that these catch.

    This calls the model's classifier directly, so that each text is embedded once for all draws.
    """

    def unit(vector):
        return vector / np.linalg.norm(vector)

    def sentence(text):
        return unit(encode(text).mean(axis=0))

    def choice(text):
        scores = classifier.scores(encode(text))
        return np.argmax(scores) if max(scores) >= classifier.threshold else None

    classifier = Classifier([list(map(encode, texts)) for texts in examples])
    centroids = np.array([unit(sum(map(sentence, texts))) for texts in examples])
    labelled = [(agent, text) for agent, texts in enumerate(queries) for text in texts]
    return (
        np.mean([np.argmax(centroids @ sentence(text)) == agent for agent, text in labelled]),
        np.mean([choice(text) == agent for agent, text in labelled]),
        np.mean([choice(text) is None for text in strays]),
    )


def by_size(domains, splits):
    print("\nDefaults, ten examples an agent, abstentions wrong; means over seeded draws")
    print("an agent is       agents draws centroid   ours  better/same/worse  out-of-scope caught")
    encode = cache(Encoder(MINILM).encode)
    intents = {intent: [intent] for intent in splits["train"]}
    met = True
    for label, groups, first, sizes in [
        ("intent, first 10", intents, 10, DRAWS),
        ("intent, random 10", intents, None, {3: 100, 10: 20, 100: 2}),
        ("domain, random 10", domains, None, {3: 10, 10: 3}),
    ]:
        train, test = merge(groups, splits["train"], first), merge(groups, splits["test"])
        for size, draws in sizes.items():
            rows = []
            for seed in range(draws):
                rng = random.Random(f"{label} {size} {seed}")
                agents = rng.sample(sorted(groups), size)
                examples = [rng.sample(train[agent], 10) for agent in agents]
                strays = rng.sample(splits["oos_test"]["oos"], 1000 // draws)
                rows.append(compare(encode, examples, [test[a] for a in agents], strays))
            theirs, ours, caught = np.array(rows).T
            tally = f"{sum(ours > theirs)}/{sum(ours == theirs)}/{sum(ours < theirs)}"
            print(
                f"{label:18}{size:6}{draws:6}{theirs.mean():9.2%}{ours.mean():8.2%}"
                f"{tally:>18}{caught.mean():21.0%}",
                flush=True,
            )
            met &= ours.mean() >= theirs.mean()
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the CLINC150 files")
    try:
        data = read(parser.parse_args().data)
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing")
    met = by_domain(*data) & by_size(*data)
    print("\nEvery target is met." if met else "\nA target is missed.")
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
