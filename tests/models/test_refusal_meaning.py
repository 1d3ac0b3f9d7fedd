"""What a refusal means. Wordings with a source are quoted from it; the Korean and Chinese ones are made up."""

import json

import pytest

from madang.core.messages import text_of
from madang.core.models import ModelError
from madang.testing.model_server import Reply

GROQ = (  # OpenClaw #147644
    "Request too large for model `m` in organization `org_01hx3kq9` on tokens per minute (TPM):"
    " Limit {limit}, Requested {total}, please reduce your message size and try again."
)
SHARED_WINDOW = [
    (413, GROQ),
    (429, "Request too large for m on tokens per min (TPM): Limit {limit}, Requested {total}."),
    (400, "input length and `max_tokens` exceed context limit: {prompt} + {asked} > {limit}"),
    (400, "This model's maximum context length is {limit} tokens. However, you requested {total} tokens"
          " ({prompt} in the messages, {asked} in the completion)."),
    (400, "요청한 {total:,}토큰은 한도인 {limit:,}토큰보다 큽니다."),
    (400, "本次请求共{total}个，模型上限为{limit}个。"),
]  # fmt: skip


def refusal(status, message, **fields):
    return Reply(status=status, raw={"error": {"message": message, **fields}})


def asked(request):
    return request.body.get("max_tokens") or request.body.get("max_output_tokens")


def limited(rig, status, words, limit, *, with_prompt):
    def answer(request):
        total = asked(request) + request.tokens * with_prompt
        said = words.format(limit=limit, total=total, prompt=request.tokens, asked=asked(request))
        return refusal(status, said, code="rate_limit_exceeded" if status == 413 else None) if total > limit else None

    rig.server.responder = answer


async def failure(rig, *messages, **options):
    with pytest.raises(ModelError) as caught:
        await rig.ask(*messages, **options)
    return caught.value


@pytest.fixture(params=["openai-completions", "anthropic-messages", "openai-responses"])
def each_wire(rig, request):
    rig.api = request.param
    return rig.configure()


@pytest.mark.parametrize(("status", "words"), SHARED_WINDOW)
@pytest.mark.parametrize("length", [1, 2500])
async def test_a_reply_that_does_not_fit_beside_the_prompt_is_made_smaller(rig, status, words, length):
    limited(rig, status, words, 6000, with_prompt=True)
    assert text_of((await rig.ask("word " * length)).content) == "ok"
    assert (len(rig.server.requests), asked(rig.last)) == (2, 6000 - rig.last.tokens)


@pytest.mark.parametrize(("status", "words"), [case for case in SHARED_WINDOW if case[0] != 429])
async def test_a_prompt_that_leaves_no_room_is_an_overflow(rig, status, words):
    limited(rig, status, words, 6000, with_prompt=True)
    assert ((await failure(rig, "word " * 5000)).kind, len(rig.server.requests)) == ("overflow", 1)


@pytest.mark.parametrize(
    "words",
    [
        "Invalid max_tokens value, the valid range of max_tokens is [1, {limit}]",  # we0-dev/we0 #56
        "max_tokens: {asked} > {limit}, which is the maximum allowed number of output tokens for claude-3-5-20241022",
        "maxTokens는 {limit} 이하여야 합니다.",
        "max_tokens参数非法：限制数值范围[1,{limit}]",
        "max token参数非法。请检查文档",  # MetaGLM/glm-cookbook #24
    ],
)
async def test_a_models_own_reply_limit_is_learned(each_wire, words):
    limited(each_wire, 400, words, 4096, with_prompt=False)
    for _ in range(2):
        await each_wire.ask("word " * 3000)
    assert [asked(request) for request in each_wire.server.requests] == [8192, 4096, 4096]


async def test_a_window_as_large_as_the_reply_asked_for_is_shared_with_the_prompt(rig):
    limited(rig, 400, "한도는 {limit}입니다.", 8192, with_prompt=True)
    assert text_of((await rig.ask("word " * 800)).content) == "ok"


AFFORD = "This request requires more credits, or fewer max_tokens. You requested up to {asked} tokens, but can only afford {limit}."  # noqa: E501


async def test_credit_for_a_shorter_reply_is_used_and_told(rig):
    limited(rig, 402, AFFORD, 3919, with_prompt=False)
    await rig.ask()
    assert (asked(rig.last), rig.pool.cooldowns.report()) == (3527, [])
    assert "low on credit" in rig.notices[0]
    rig.server.responder = None
    await rig.ask()
    assert asked(rig.last) == 8192


@pytest.mark.parametrize("limit", [0, 40])
async def test_credit_for_no_useful_reply_is_a_billing_error(rig, limit):
    limited(rig, 402, AFFORD, limit, with_prompt=False)
    assert ((await failure(rig)).kind, len(rig.server.requests)) == ("billing", 1)


async def test_shrinking_ends(rig):
    rig.server.responder = lambda request: refusal(400, f"max_tokens must be below {asked(request) - 1}")
    assert ((await failure(rig)).kind, len(rig.server.requests)) == ("request", 5)


async def test_an_allowance_for_a_minute_is_not_blamed_on_the_conversation(rig):
    limited(rig, 413, GROQ, 6000, with_prompt=True)
    said = str(await failure(rig, "word " * 5000))
    assert "Limit 6000" in said
    assert "/new" not in said
    assert "org_01hx3kq9" not in said


@pytest.mark.parametrize(
    "said",
    [
        "입력이 너무 깁니다.",
        "Prompt 超长",
        "이 모델은 8,192개까지만 받습니다.",
        "最多支持8192个。",
        "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 8192]",  # qwen-code #98
        "Die Eingabe (10250) ist größer als 8190.",
        "the input length exceeds the context length",
        "Trying to keep the first 10250 tokens when context the overflows. However, the model is loaded with context length of only 4096 tokens",  # noqa: E501
    ],
)
async def test_a_full_window_is_an_overflow_in_any_words(rig, said):
    rig.server.responder = lambda _: refusal(400, said)
    error = await failure(rig, "word " * 8000)
    assert (error.kind, len(rig.server.requests)) == ("overflow", 1)
    assert said in str(error)


@pytest.mark.parametrize(
    ("said", "kind"), [("토큰 한도는 8192입니다", "overflow"), ("8000 ms 동안 무응답", "overloaded")]
)
async def test_a_500_is_an_overflow_only_if_it_counts_tokens(rig, said, kind):
    rig.server.script(refusal(500, said))
    assert (await failure(rig, "word " * 8000)).kind == kind


@pytest.mark.parametrize(("length", "kind"), [(100, "request"), (7000, "overflow")])
async def test_a_bare_refusal_is_an_overflow_only_near_the_window(rig, length, kind):
    rig.configure(provider={"models": [{"id": "m", "contextWindow": 10_000}]}).server.script(
        refusal(400, "잘못된 요청")
    )
    assert (await failure(rig, "word " * length)).kind == kind


@pytest.mark.parametrize(
    "said",
    [
        "Invalid 'tools[0].description': string too long. Expected maximum length 1024, but got length 2500.",
        "messages.3: unexpected role (request id: 20261231073651)",
        "错误码 20015，参数无效",
    ],
)
async def test_other_numbers_are_not_taken_for_sizes(rig, said):
    rig.server.script(refusal(400, said))
    assert ((await failure(rig, "word " * 2000)).kind, len(rig.server.requests)) == ("request", 1)


RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "20s"}
GEMINI = json.dumps([{"error": {"code": 429, "message": "You exceeded your quota.", "details": [RETRY_INFO]}}])


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        (GEMINI, 20),
        ({"error": {"message": "Provider returned error", "metadata": {"raw": GEMINI}}}, 20),
        ({"error": {"message": "Limit 6000, Used 5000, Requested 9000. Please try again in 0m7.5s."}}, 7.5),
        ({"error": {"message": "Please try again in 250ms."}}, 0.25),
        ({"error": {"message": "Slow down", "retry_after": 12}}, 12),
        ({"error": {"message": "30초 후에 다시 시도하세요."}}, 30),
        ({"error": {"message": "请在1分钟后重试"}}, 60),
    ],
)
async def test_a_wait_in_the_body_is_waited_out(rig, body, seconds):
    rig.configure(provider={"maxRetries": 1}).server.script(Reply(status=429, raw=body))
    await rig.ask()
    assert (rig.clock.now(), asked(rig.last)) == (1000 + seconds, 8192)


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"message": "Not allowed", "metadata": {"reasons": ["violence"], "flagged_input": "…"}}, "request"),
        ({"message": "Project `proj_Ab12Cd34` does not have access to it", "code": "model_not_found"}, "not_found"),
        ({"message": "Country, region, or territory not supported"}, "auth"),
    ],
)
async def test_a_403_that_is_not_about_the_key_does_not_blame_it(rig, fields, kind):
    rig.server.script(refusal(403, **fields))
    error = await failure(rig)
    assert (error.kind, bool(rig.pool.cooldowns.report())) == (kind, kind == "auth")
    assert fields["message"][-11:] in str(error)
    assert "key" not in str(error)
    assert "Ab12Cd34" not in str(error)


@pytest.mark.parametrize("status", [400, 401, 402, 429, 502])
@pytest.mark.parametrize("raw", ["진짜 이유", json.dumps({"error": {"message": "진짜 이유"}})])
async def test_the_reason_behind_openrouters_sentence_is_shown(rig, status, raw):
    rig.server.script(refusal(status, "Provider returned error", metadata={"raw": raw}))
    assert str(await failure(rig)).endswith("It said: 진짜 이유")
