"""A trained model with experts matches transformers and ends its turns, with an adapter or none.

tests/reference/make_granite.py writes the cases, and the adapter on the experts and routers.
"""

import json
import platform
from concurrent.futures import ThreadPoolExecutor

import pytest
from accuracy import assert_within_tolerance, measure
from replies import Reply, ask
from serving import REFERENCE, serve

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
CASES = json.loads((REFERENCE / "granite" / "expected.json").read_text())["cases"]


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    """It downloads the model, of 2.7 GB, unless the hub cache holds it."""
    flags = ["--adapters", REFERENCE / "granite" / "adapters"]
    flags += ["--max-model-len", "256", "--kv-memory", "128MiB"]
    if platform.machine() == "x86_64":
        # Any change of rounding moves this model's first tokens by nats, in transformers too. So
        # every such machine runs one set of kernels, and gets the same bits.
        flags += ["--cpu-kernels", "avx2"]
    with serve(tmp_path_factory.mktemp("granite"), MODEL, *flags) as server:
        yield server


def test_logprobs_match_transformers_and_peft(granite):
    assert_within_tolerance(MODEL, measure(granite, CASES))


def test_chats_end_with_the_text_that_generate_gives(granite):
    sdk = granite.client.sdk()

    def chat(case):
        model = case["adapter"] or MODEL
        return ask(sdk, case["messages"], model=model, stream=False, max_tokens=32)

    with ThreadPoolExecutor(len(CASES)) as pool:
        replies = list(pool.map(chat, CASES))
    assert replies == [Reply(case["reply"], "stop") for case in CASES]
