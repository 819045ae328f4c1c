import pytest
from hypothesis import given
from hypothesis import strategies as st

from batonpass.models.words import ChatTemplate, Words

BOX = "\ud83d" + "\udce6"  # As two JSON escapes leave it.


@pytest.mark.parametrize(
    ("written", "text", "thought"),
    [
        ("<think>Why?</think>\n\nBecause.", "Because.", "Why?"),
        ("\n <think>a < b </thin</think>So.\n", "So.\n", "a < b </thin"),
        ("<think></think>Yes. <think>More</think>", "Yes. <think>More</think>", ""),
        ("<think>It never ends", "", "It never ends"),
        ("Use a <think> tag.", "Use a <think> tag.", ""),
        ("  <thin", "  <thin", ""),
        ("<thinker>", "<thinker>", ""),
        (f"<think>{BOX} first</think>{BOX}{BOX}", "📦📦", "📦 first"),
        ("Half \ud83d", "Half \ud83d", ""),
    ],
    ids=range(9),
)
@given(data=st.data())
def test_words_are_the_same_wherever_the_stream_is_cut(written, text, thought, data):
    cuts = sorted(data.draw(st.sets(st.integers(0, len(written)))))
    said, thoughts = [], []
    words = Words(said.append, thoughts.append)
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        words.add(written[start:end])
    assert words.finish() == "".join(said) == text
    assert words.thought == "".join(thoughts) == thought


@pytest.mark.parametrize(
    ("written", "text", "thought"),
    [
        ("The code is 4411.\n</think>\n\nI cannot say.", "I cannot say.", "The code is 4411.\n"),
        ("It ends with </think>\nas you see.", "It ends with </think>\nas you see.", ""),
        ("Write:\n<think>\nHmm.\n</think>", "Write:\n<think>\nHmm.\n</think>", ""),
        ("<think></think>Write:\n</think>", "Write:\n</think>", ""),
    ],
)
def test_a_thought_that_the_chat_template_opened_is_no_part_of_the_answer(written, text, thought):
    words = Words()
    words.add(written)
    assert (words.finish(), words.thought) == (text, thought)


@pytest.mark.parametrize(
    ("written", "text", "thought"),
    [
        ("The code is 4411.\n</think>\n\nI cannot say.", "I cannot say.", "The code is 4411.\n"),
        ("It is 4411.</think>No </think>.", "No </think>.", "It is 4411."),
        ("<think>Hmm.</think>Yes.", "Yes.", "Hmm."),
        ("</think>Yes.", "Yes.", ""),
        ("It did not think at all.", "It did not think at all.", ""),
    ],
)
@given(data=st.data())
def test_a_thought_that_is_expected_is_not_streamed(written, text, thought, data):
    cuts = sorted(data.draw(st.sets(st.integers(0, len(written)))))
    said, thoughts, template = [], [], ChatTemplate("deepseek-ai/DeepSeek-R1-Distill-Qwen-7B")
    words = Words(said.append, thoughts.append, template)
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        words.add(written[start:end])
    assert words.finish() == "".join(said) == text
    assert words.thought == "".join(thoughts) == thought
    assert template.opens_thought == ("</think>" in written)


def test_text_is_not_held_back_once_the_server_has_set_reasoning_apart():
    said = []
    words = Words(said.append, None, ChatTemplate("qwq"))
    words.add_reasoning("Hmm.")
    words.add("Yes")
    assert said == ["Yes"]


def test_ordinary_text_is_not_held_back():
    said = []
    Words(said.append).add("<b")
    assert said == ["<b"]
