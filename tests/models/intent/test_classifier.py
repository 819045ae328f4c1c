from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from batonpass.models.intent.classifier import Classifier


def texts(rng, topic, count, noise=1.0):
    return [topic + noise * rng.normal(size=(rng.integers(3, 9), len(topic))) for _ in range(count)]


def test_an_agent_with_opposite_topics_is_still_found():
    rng = np.random.default_rng(0)
    topic, other = rng.normal(size=(2, 64))
    near = topic + other
    classifier = Classifier([texts(rng, topic, 5) + texts(rng, -topic, 5), texts(rng, near, 10)])
    assert [np.argmax(classifier.scores(t)) for t in texts(rng, -topic, 10)] == [0] * 10
    assert [np.argmax(classifier.scores(t)) for t in texts(rng, near, 10)] == [1] * 10


def test_scores_stay_bounded_when_the_similarities_are_no_true_kernel():
    rng = np.random.default_rng(0)
    # Texts that share a few words are what gives best-match similarity negative eigenvalues.
    words = rng.normal(size=(12, 64))
    made = [words[rng.choice(12, rng.integers(1, 7), replace=False)] for _ in range(500)]
    classifier = Classifier([made[:200], made[200:400]])
    assert np.abs([classifier.scores(text) for text in made[400:]]).max() < 1.5


def test_default_threshold_rises_with_more_examples_unless_they_are_scattered():
    def threshold(count, noise):
        rng = np.random.default_rng(0)
        topics = rng.normal(size=(3, 256))
        return Classifier([texts(rng, topic, count, noise) for topic in topics]).threshold

    assert threshold(60, noise=1) > 2 * threshold(10, noise=1)
    assert threshold(60, noise=50) == threshold(10, noise=1)


def test_the_process_keeps_its_own_number_of_blas_threads():
    rng = np.random.default_rng(0)
    examples = [texts(rng, topic, 20) for topic in rng.normal(size=(3, 64))]
    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        list(pool.map(Classifier(examples).scores, examples[0] * 10))
        assert threadpool_info() == before
