"""Answers that come in pieces, with the 135M model's gate."""

import asyncio
import random
import threading

import pytest
from support import HANDBOOK, INVENTED, LEAVE, SOUND, in_pieces

from grm_rerank import Chunk, InputError, Reranker

NOTICE = "Leave must be requested two weeks ahead, through a line manager."
LONG = f'{SOUND} [2] {INVENTED}\n\n- {NOTICE} (Source 1)\n- Dr. Okafor says "Go. Now." to everyone'
FILLER = [f"Room {number} is on floor {number % 7}, and it has {number * 3} chairs." for number in range(20)]


def assert_alike(ours, theirs):
    assert len(ours) == len(theirs)
    for one, other in zip(ours, theirs, strict=True):
        assert one.model_dump(exclude={"probability"}) == other.model_dump(exclude={"probability"})
        assert one.probability == pytest.approx(other.probability, abs=1e-3)


def writing(*tries):
    """A `write` for `gate_stream`, and what it was told each time."""
    told = []

    def write(correction):
        told.append(correction)
        return in_pieces(tries[min(len(told), len(tries)) - 1])

    return write, told


@pytest.mark.parametrize("context", [HANDBOOK, HANDBOOK + FILLER, " ".join(HANDBOOK)])
@pytest.mark.parametrize("answer", [LONG, f" <think>90 days? No.</think>\n{SOUND} {NOTICE}\n", "Hello!", " "])
def test_a_stream_gives_what_check_gives(reranker, context, answer):
    whole = reranker.check(LEAVE, answer, context=context)
    stream = reranker.check_stream(LEAVE, in_pieces(answer, random.Random(len(context))), context=context)
    assert stream.pick is None
    assert_alike(list(stream), whole.sentences)
    assert_alike(stream.pick.sentences, whole.sentences)
    numbers = {"confidence", "relevance", "ranking", "sentences"}
    assert stream.pick.model_dump(exclude=numbers) == whole.model_dump(exclude=numbers)
    assert stream.pick.confidence == pytest.approx(whole.confidence, abs=1e-3)


def test_a_context_in_several_parts_gives_the_same_too(small_model, monkeypatch):
    monkeypatch.setattr("grm_rerank.backends.local.backend.MAX_WINDOW", 160)
    narrow, context = Reranker.from_pretrained(small_model), HANDBOOK + FILLER[:8]
    answer = " ".join([SOUND, *FILLER[:5]])
    whole = narrow.check(LEAVE, answer, context=context)
    assert_alike(list(narrow.check_stream(LEAVE, in_pieces(answer), context=context)), whole.sentences)


def test_a_sentence_comes_before_the_rest_is_written_and_nothing_is_read_twice(real, passes):
    list(
        real.check_stream(LEAVE, [SOUND], context=HANDBOOK)
    )  # The first stream also tests the model's cache.
    real.pipeline.reader.forget_contexts()
    passes.clear()
    real.check(LEAVE, LONG, context=HANDBOOK)
    once, pieces = sum(length for _, length in passes), in_pieces(LONG)
    real.pipeline.reader.forget_contexts()
    passes.clear()
    stream = real.check_stream(LEAVE, pieces, context=HANDBOOK)
    assert next(stream).text == f"{SOUND} [2]"
    assert pieces.gi_frame.f_locals["at"] < len(SOUND) + 25
    list(stream)
    assert sum(length for _, length in passes) == once


def test_a_caller_that_stops_closes_the_source(reranker):
    pieces = in_pieces(LONG)
    stream = reranker.check_stream(LEAVE, pieces, context=HANDBOOK)
    next(stream)
    stream.close()
    assert (pieces.gi_frame, stream.pick) == (None, None)


def test_the_async_stream_is_the_same(reranker):
    async def pieces():
        for piece in in_pieces(LONG):
            yield piece

    async def heard():
        stream = reranker.acheck_stream(LEAVE, pieces(), context=HANDBOOK)
        return [each async for each in stream], stream.pick

    sentences, pick = asyncio.run(heard())
    assert_alike(sentences, reranker.check(LEAVE, LONG, context=HANDBOOK).sentences)
    assert pick.reason == "low_confidence"


@pytest.mark.parametrize(("ending", "said"), [(f"</think>{SOUND}", [SOUND]), ("", [])])
def test_a_trace_that_a_template_opened_is_held_until_it_closes(reranker, ending, said):
    stream = reranker.check_stream(
        LEAVE, in_pieces(f"{NOTICE} {NOTICE}\n{ending}"), context=HANDBOOK, thinking=True
    )
    assert [each.text for each in stream] == said
    assert stream.pick.answer == next(iter(said), None)


@pytest.mark.parametrize(
    ("chunks", "context", "complaint"),
    [
        ([b"bytes"], HANDBOOK, "strings"),
        (5, HANDBOOK, "iterable"),
        (["a"], None, "a context"),
        (["\ud83d"], [], "emoji"),
    ],
)
def test_bad_input_says_what_is_wrong(reranker, chunks, context, complaint):
    with pytest.raises(InputError, match=complaint):
        list(reranker.check_stream(LEAVE, chunks, context=context))


@pytest.mark.parametrize(
    ("unsupported", "answer", "shown"),
    [
        ("drop", f"{SOUND} {INVENTED} {NOTICE}", [SOUND, f" {NOTICE}"]),
        ("stop", f"{SOUND} {INVENTED} {NOTICE}", [SOUND, "\n\nPass."]),
        ("refuse", f"{SOUND} {INVENTED}", ["Pass."]),
        ("refuse", f"{SOUND} {NOTICE}", [f"{SOUND} {NOTICE}"]),
        ("drop", f"Thanks for asking! {INVENTED}", ["Pass."]),
        ("stop", f"{INVENTED} {SOUND}", ["Pass."]),
        ("drop", "Hello! How can I help you?", ["Hello! How can I help you?"]),
    ],
)
def test_only_what_is_cleared_is_shown(reranker, unsupported, answer, shown):
    write, _ = writing(answer)
    options = {"unsupported": unsupported, "fallback": "Pass.", "thinking": False}
    assert list(reranker.gate_stream(LEAVE, write, context=HANDBOOK, **options)) == shown


def test_until_thinking_is_known_the_answer_is_held_whole(reranker):
    def shown(*first):
        pieces = [
            *first,
            *in_pieces(f"{NOTICE} {SOUND} Or so.\n</think>{SOUND}" if not first else f"{SOUND} {NOTICE}"),
        ]
        return list(reranker.gate_stream(LEAVE, lambda _: pieces, context=HANDBOOK))

    assert shown() == [SOUND]
    assert shown(Chunk(reasons_apart=True)) == [SOUND, f" {NOTICE}"]


@pytest.mark.parametrize("again", [NOTICE, f"{SOUND} {NOTICE}", f"<think>{INVENTED}</think> {NOTICE}"])
def test_a_retry_goes_on_from_what_was_cleared(reranker, again):
    write, told = writing(f"{SOUND} {INVENTED} It never gets this far.", again)
    stream = reranker.gate_stream(LEAVE, write, context=HANDBOOK, unsupported="retry", thinking=False)
    assert "".join(stream) == stream.pick.answer == f"{SOUND} {NOTICE}"
    assert [each and each[:2] for each in told] == [None, (f"{SOUND} {INVENTED}", INVENTED)]
    assert told[1].feedback in told[1].messages[-1]["content"]
    assert_alike(
        stream.pick.sentences, reranker.check(LEAVE, f"{SOUND} {NOTICE}", context=HANDBOOK).sentences
    )


def test_after_its_retries_the_sentence_is_dropped(reranker):
    write, told = writing(f"{INVENTED} {SOUND}")
    stream = reranker.gate_stream(LEAVE, write, context=HANDBOOK, unsupported="retry", thinking=False)
    assert ("".join(stream), len(told)) == (SOUND, 3)


def test_answer_retries_with_any_generator(reranker):
    def generator(messages, n):
        return [f"{SOUND} {INVENTED}" if len(messages) == 1 else NOTICE] * n

    def answered(**options):
        return reranker.answer(LEAVE, generator, n=2, context=HANDBOOK, **options).answer

    assert answered(unsupported="retry") == f"{SOUND} {NOTICE}"
    assert answered(unsupported="retry", retries=0) == answered(unsupported="drop") == SOUND
    assert answered() is None


def test_check_drops_but_cannot_retry(reranker):
    pick = reranker.check(LEAVE, f"{SOUND} {INVENTED}", context=HANDBOOK, unsupported="drop")
    assert (pick.answer, pick.supported_share) == (SOUND, 0.5)
    with pytest.raises(InputError, match="one of 'refuse', 'drop', 'stop', 'flag', not"):
        reranker.check(LEAVE, SOUND, context=HANDBOOK, unsupported="retry")


@pytest.mark.parametrize(
    ("mark", "cited", "is_right"),
    [
        ("", [], None),
        ("[2]", [1], True),
        ("[1]", [0], False),
        ("[9]", [8], False),
        ("(Sources 1-2, p. 7)", [0, 1], True),
    ],
)
def test_a_wrong_citation_shows_and_fails_only_on_request(real, mark, cited, is_right):
    lenient, strict = (
        real.check(LEAVE, f"{SOUND} {mark}", context=HANDBOOK, strict_citations=each)
        for each in (False, True)
    )
    [sentence] = lenient.sentences
    assert (sentence.cited, sentence.citation_supported, sentence.passage) == (cited, is_right, 1)
    assert (lenient.reason, strict.reason) == (None, "wrong_citation" if is_right is False else None)


def test_an_answer_under_min_relevance_fails(reranker):
    relevance = reranker.check(LEAVE, SOUND, context=HANDBOOK).relevance
    picks = [
        reranker.check(LEAVE, SOUND, context=HANDBOOK, min_relevance=relevance + by) for by in (-1e-3, 1e-3)
    ]
    assert [pick.reason for pick in picks] == [None, "irrelevant"]


@pytest.mark.parametrize(
    "tries",
    [
        [f"{SOUND} <think>{NOTICE} {NOTICE} Good.</think> {SOUND}"],
        [f"Hm.</think>{SOUND} {INVENTED} So.", f"{NOTICE} {NOTICE}"],
    ],
)
def test_a_later_trace_is_not_shown_either(reranker, tries):
    write, _ = writing(*tries)
    stream = reranker.gate_stream(LEAVE, write, context=HANDBOOK, unsupported="retry", thinking=False)
    assert "".join(stream) == SOUND


def test_a_retry_never_costs_a_tool_call(reranker):
    def write(correction):
        assert correction is None
        return [INVENTED, Chunk(calls_tools=True)]

    assert (
        list(reranker.gate_stream(LEAVE, write, context=HANDBOOK, unsupported="retry", thinking=False)) == []
    )


@pytest.mark.parametrize(("text", "ending"), [(SOUND, ""), (f"{SOUND} {INVENTED}", "\n\nPass.")])
def test_stop_adds_the_fallback_only_if_it_stopped(reranker, text, ending):
    terms = {"context": HANDBOOK, "unsupported": "stop", "fallback": "Pass."}
    assert "".join(reranker.gate_stream(LEAVE, lambda _: in_pieces(text), **terms)) == SOUND + ending


@pytest.mark.parametrize("retries", [1.5, "2", True, -1])
def test_retries_are_a_whole_number(reranker, retries):
    with pytest.raises(InputError, match="whole number"):
        reranker.gate_stream(LEAVE, lambda _: [SOUND], context=HANDBOOK, retries=retries)


def test_a_source_that_fails_while_the_context_is_being_read_gives_its_own_error(reranker, monkeypatch):
    reading, has_failed = threading.Event(), threading.Event()
    backend = reranker.pipeline.reader.backend
    monkeypatch.setattr(backend, "before_a_pass", lambda: (reading.set(), has_failed.wait(10)))

    async def source():
        yield "Staff"
        await asyncio.to_thread(reading.wait, 10)
        raise ConnectionError

    async def read():
        with pytest.raises(ConnectionError):
            await anext(reranker.acheck_stream(LEAVE, source(), context=HANDBOOK + FILLER))
        has_failed.set()

    asyncio.run(read())
    assert reading.is_set()


@pytest.mark.parametrize(
    ("wrong", "tries"), [("| Who | Days |\n|---|---|\n| Staff | 90 |", 1), ('{\n "days": 90\n}', 2)]
)
def test_a_wrong_object_is_retried_but_a_wrong_row_is_only_dropped(reranker, wrong, tries):
    write, told = writing(f"{SOUND}\n\n{wrong}\n\n{NOTICE}", NOTICE)
    shown = "".join(reranker.gate_stream(LEAVE, write, context=HANDBOOK, unsupported="retry"))
    assert (shown, len(told)) == (f"{SOUND}\n\n{NOTICE}", tries)
