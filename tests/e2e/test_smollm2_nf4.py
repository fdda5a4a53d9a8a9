"""On a real model in NF4, adapters answer as they do in peft with bitsandbytes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from accuracy import assert_within_tolerance, measure
from replies import Reply, ask
from smollm2_nf4 import CASES, served


@pytest.fixture(scope="module")
def nf4_server(real_server, tmp_path_factory):
    """`real_server` has put the 16-bit model in the hub cache."""
    with served(tmp_path_factory.mktemp("nf4")) as server:
        yield server


def test_logprobs_match_peft(nf4_server):
    assert_within_tolerance("SmolLM2 in NF4", measure(nf4_server, CASES))


def test_chats_end_with_the_text_that_generate_gives(nf4_server):
    sdk = nf4_server.client.sdk()

    def chat(case):
        return ask(sdk, case["messages"], model=case["adapter"], stream=False, max_tokens=32)

    with ThreadPoolExecutor(len(CASES)) as pool:
        replies = list(pool.map(chat, CASES))
    assert replies == [Reply(case["reply"], "stop") for case in CASES]
