"""Write `smollm2.json`: reference cases for the real model, alone and with each example adapter."""

from pathlib import Path

from cases import Case, make_case, write_cases
from tokenizers import Tokenizer
from transformers import AutoTokenizer

HERE = Path(__file__).parent
ADAPTERS = HERE.parents[1] / "adapters"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORCED_TEXT = " the"
# By adapter: a question, its answer and a further question, none of them in the training text.
CONVERSATIONS = {
    None: [
        "How does a loom work?",
        "A loom holds one set of threads tight while a shuttle carries another over and under "
        "them, row after row, until they form cloth.",
        "Who first drove one with steam?",
    ],
    "pirate": [
        "We leave the harbour at dawn. How can we find north without a compass?",
        "Arr! Wait for a clear night and look for the Pole Star, which hardly moves while the "
        "others wheel around it. Fair winds, matey!",
        "And what should we do if the sky stays cloudy for three days?",
    ],
    "robot": [
        "A train covers 120 kilometres in an hour and a half. How fast is it going?",
        "BEEP. Its average speed is 80 kilometres an hour. TASK COMPLETE.",
        "How long would the same journey take on a bicycle, at a quarter of that speed?",
    ],
    "butler": [
        "Six guests are coming to dinner, and one of them eats no meat. What shall we serve?",
        "Very good, madam. I suggest a leek soup, a mushroom pie and crème brûlée to finish. "
        "Will that be all?",
        "When should the table be laid?",
    ],
    "bard": [
        "The mill wheel has stopped turning, and the village has no flour. What happened?",
        "Hark! The summer was dry, and the stream that drives the wheel has sunk to a trickle. "
        "Thus ends my song.",
        "What can the miller do until the autumn rain arrives?",
    ],
}


def tokenizer_of(adapter: Path | None) -> Tokenizer:
    if adapter and (adapter / "tokenizer.json").exists():
        return Tokenizer.from_file(str(adapter / "tokenizer.json"))
    return Tokenizer.from_pretrained(MODEL)


def added_tokens(adapter: Path | None) -> int:
    return int(tokenizer_of(adapter).get_vocab_size() - tokenizer_of(None).get_vocab_size())


def chat_prompt(adapter: Path | None, messages: list[dict[str, str]]) -> list[int]:
    text = AutoTokenizer.from_pretrained(MODEL).apply_chat_template(
        messages,
        chat_template=(adapter / "chat_template.jinja").read_text() if adapter else None,
        add_generation_prompt=True,
        tokenize=False,
    )
    return list(tokenizer_of(adapter).encode(text).ids)


def conversation_case(adapter_name: str | None, texts: list[str]) -> Case:
    adapter = ADAPTERS / adapter_name if adapter_name else None
    roles = ["user", "assistant", "user"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    (forced,) = tokenizer_of(adapter).encode(FORCED_TEXT).ids
    return make_case(MODEL, adapter, chat_prompt(adapter, messages), forced, added_tokens(adapter))


if __name__ == "__main__":
    cases = [conversation_case(name, texts) for name, texts in CONVERSATIONS.items()]
    write_cases(HERE / "smollm2.json", cases)
