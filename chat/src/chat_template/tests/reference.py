"""Writes reference.json: what transformers renders for each template and conversation below.

Run it from anywhere, with transformers installed.
"""

import json
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

HERE = Path(__file__).resolve().parent
MODEL = HERE.parents[3] / "tests/reference/tiny/mistral"

CHAT = [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": "\x1f Grüße, 世界 \n"},
    {"role": "assistant", "content": '<think>hm</think>\n\nIt\'s "fine". '},
    {"role": "user", "content": "a,b,,c", "name": "first"},
]
PARTS = [{"role": "user", "content": [{"type": "text", "text": t} for t in ("one", "two")]}]
OPEN = [{"role": "user", "content": "Count"}, {"role": "assistant", "content": "1, 2, "}]
DATA = {
    "z": [1, 2.0, 1e-7, 1e22, 0.1, True, None],
    "a": {"é<&>'": 'line\n\t"🙂\x7f\x01', "empty": [], "none": {}},
}

TEMPLATES = {
    "white space control": """
  {% for m in messages %}
    {% if m.role == 'user' %}
    U: {{ m.content }}
    {%+ else %}  A: {{ m['content'] -}}
    {% endif +%}
  {# a comment #}
  {% endfor %}
{% raw %} {{ kept }} {% endraw %}
end
""",
    "Windows line ends": "{% for m in messages %}\r\n{{ m.role + '\r\n' }}\r\n{% endfor %}\r\n",
    "string methods": """{% for m in messages %}{% set c = m.content %}
{{ c.strip() }}|{{ c.lstrip(' \n') }}|{{ c.rstrip() }}|{{ c | trim }}|{{ c.upper() }}
{{ c.split('</think>')[-1] }}|{{ c.split(',', 1) }}|{{ c.rsplit(',', maxsplit=1) }}
{{ c.startswith((' ', 'a')) }}|{{ c.endswith('c') }}|{{ c.replace(',', ';') }}|{{ c[1:-1] }}
{{ c.partition(',')[2] }}|{{ c.rpartition(',')[0] }}|{{ c.removeprefix('a,') }}|{{ c | length }}
{{ m.role.title() }}|{{ m.role | capitalize }}|{{ m.role.index('s') }}|{{ c[::-1] }}
{{ '{}: {:>4}'.format(m.role, loop.index) }}|{{ '%s=%d' % (m.role, loop.index0) }}
{% endfor %}""",
    "dict methods": """{% for key, value in messages[3].items() %}{{ key }}={{ value }};{% endfor %}
{{ messages[0].get('name', 'nobody') }} {{ messages[0].get('name') }} {{ messages[0].name }}
{{ messages[3].keys() | list }} {{ 'name' in messages[3] }} {{ dict(a=1, b='x') }}""",
    "printing values": """{{ true }} {{ none }} {{ 3 / 2 }} {{ 4 / 2 }} {{ -7 % 3 }} {{ 7.5 % -2 }}
{{ 7 // 2 }} {{ data.z[2] }} {{ data.z[3] ~ '' }} {{ data.z[3] | string }} {{ data }}
{{ messages[2] }} {{ (1, 'a') }} {{ (1,) }} {{ 1 ~ none ~ missing ~ false }}""",
    "tojson": """{{ data | tojson }}
{{ data | tojson(indent=2) }}
{{ data | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}
{{ data.z | tojson(indent='\t') }} {{ {1: 'a', none: 2} | tojson }} {{ messages | tojson }}""",
    "tests": """{{ tools is none }} {{ tools is iterable }} {{ documents is defined }}
{{ missing is defined }} {{ 'a' is sequence }} {{ data is sequence }} {{ data is mapping }}
{{ 'a' is iterable }} {{ 1 is number }} {{ bos_token }}{{ eos_token }}{{ pad_token }}""",
    "loops, macros and namespaces": """{% set ns = namespace(last=-1, seen=[]) %}
{% macro count(n, sep='.') %}{{ n }}{% if n > 0 %}{{ sep ~ count(n - 1, sep) }}{% endif %}
{% endmacro %}
{% macro wrap(state) %}<{{ caller() }}{{ state.last }}>{% endmacro %}
{% for m in messages if m.role != 'system' %}
{% if m.role == 'assistant' %}{% continue %}{% endif %}
{% set ns.last = loop.index0 %}{% set ns.seen = ns.seen + [m.role] %}
{% if loop.last %}{% break %}{% endif %}{{ loop.cycle('x', 'y') }}{{ loop.nextitem.role }}
{% else %}none{% endfor %}
{{ ns.last }} {{ ns.seen | join('+') }} {{ count(12, sep='-') }}
{% call wrap(ns) %}{{ messages[1:] | map(attribute='role') | unique | list }}{% endcall %}
{% for item in [[1, [2]], 3] recursive %}{{ loop(item) if item is iterable else item }}{% endfor %}
{% set text %}{{ messages | selectattr('role', 'eq', 'user') | list | length }}{% endset %}
{{ text * 2 }} {{ range(3) | reverse | first }} {{ 0 or 'a' and 'b' }} {{ 1 < 2 < 3 }}""",
    "generation": """{% set x = 'outer' %}{% for m in messages %}
  {%- generation -%} {% set x = 'inner' %}{{ m.role }} {% endgeneration %}
{{ x }} {{ '{% generation %}' }}
{% endfor %}""",
    "strftime_now": "{{ strftime_now('%Y-%m-%d %% %b') | length }}",
}
READS_PARTS = """{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}
{% for part in m.content %}({{ part.text }}){% endfor %}{% endif %}{% endfor %}"""
KEEPS_SPACE = "{% for m in messages %}[{{ m.content }}]{% endfor %}"
TRIMS = "{% for m in messages %}[{{ m.content | trim }}]{% endfor %}"


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    cases: list[dict[str, Any]] = []

    def add(name: str, template: str, messages: list[Any], is_open: bool = False) -> None:
        built_in = HERE.parent / "built_in" / f"{template}.jinja"
        text = tokenizer.apply_chat_template(
            messages,
            chat_template=built_in.read_text() if template.isalnum() else template,
            tokenize=False,
            add_generation_prompt=not is_open,
            continue_final_message=is_open,
            data=DATA,
        )
        case = {"name": name, "template": template, "messages": messages, "open": is_open}
        cases.append(case | {"text": text})

    for name, template in TEMPLATES.items():
        add(name, template, CHAT)
    for name in ("chatml", "llama2", "llama3", "mistral", "alpaca", "vicuna"):
        add(name, name, CHAT)
    add("parts", READS_PARTS, PARTS)
    add("open message", KEEPS_SPACE, OPEN, is_open=True)
    add("open message, trimmed", TRIMS, OPEN, is_open=True)
    lines = ",\n".join(json.dumps(case) for case in cases)
    (HERE / "reference.json").write_text(
        f'{{"data": {json.dumps(DATA)}, "cases": [\n{lines}\n]}}\n'
    )


if __name__ == "__main__":
    main()
