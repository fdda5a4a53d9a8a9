"""The OpenAI SDK's tools. The real model's template knows none, so they are described to it."""

from typing import Literal

import pytest
from openai import pydantic_function_tool
from pydantic import BaseModel


class Weather(BaseModel):
    city: Literal["Paris", "Oslo"]


QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]
REQUEST = {
    "model": "",
    "tools": [pydantic_function_tool(Weather, name="weather")],
    "temperature": 0,
    "max_tokens": 80,
}


def test_a_required_call_is_parsed_and_its_result_is_read(real_server):
    chat = real_server.client.sdk().chat.completions
    choice = chat.parse(
        messages=QUESTION, tool_choice="required", parallel_tool_calls=False, **REQUEST
    ).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert (call.function.name, call.function.parsed_arguments) == ("weather", Weather(city="Oslo"))

    result = {"role": "tool", "tool_call_id": call.id, "content": "It is snowing in Oslo."}
    request = REQUEST | {"max_tokens": 24}
    answer = chat.create(
        messages=[*QUESTION, choice.message, result], tool_choice="none", **request
    )
    assert "snow" in answer.choices[0].message.content


def test_the_stream_helper_joins_a_named_call(real_server):
    chat = real_server.client.sdk().chat.completions
    named = {"type": "function", "function": {"name": "weather"}}
    with chat.stream(messages=QUESTION, tool_choice=named, **REQUEST) as stream:
        kind = "tool_calls.function.arguments.delta"
        pieces = [event.arguments_delta for event in stream if event.type == kind]
        choice = stream.get_final_completion().choices[0]
    (call,) = choice.message.tool_calls
    assert len(pieces) > 1
    assert "".join(pieces) == call.function.arguments
    assert (choice.finish_reason, call.function.parsed_arguments) == ("stop", Weather(city="Oslo"))


@pytest.mark.parametrize("tool_format", ["qwen3_xml", "gemma4"])
def test_arguments_that_are_not_json_stream_as_json(real_server, tool_format):
    name = tool_format.replace("_", "-")
    sdk = real_server.client.deploy(name, profile={"tool_format": tool_format})
    forced = {"tool_choice": "required", "parallel_tool_calls": False}
    with sdk.chat.completions.stream(messages=QUESTION, **forced, **REQUEST) as stream:
        kind = "tool_calls.function.arguments.delta"
        pieces = [event.arguments_delta for event in stream if event.type == kind]
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    assert len(pieces) > 2
    assert Weather.model_validate_json("".join(pieces)) == call.function.parsed_arguments

    request = {"model": "", "tools": REQUEST["tools"], "temperature": 0, "max_output_tokens": 80}
    with sdk.responses.stream(input=QUESTION, **forced, **request) as stream:
        kind = "response.function_call_arguments.delta"
        pieces = [event.delta for event in stream if event.type == kind]
        (item,) = stream.get_final_response().output
    assert len(pieces) > 2
    assert "".join(pieces) == item.arguments
    assert Weather.model_validate_json(item.arguments) == item.parsed_arguments
