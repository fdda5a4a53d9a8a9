#!/usr/bin/env python3
"""Prints what measure.py recorded beside each speed target, as a Markdown table."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from servers import Json

# What is measured, its figures, its target, and whether that is met where a number decides it.
Line = tuple[str, str, str, bool | None]

PEERS = {"vllm": "vLLM", "llama.cpp": "llama.cpp"}
MEMORY_MARGIN, MEMORY_ALLOWANCE = 1.15, 150e6


def rate(row: Json, workload: str) -> float | None:
    """Output tokens a second, if the row has that workload."""
    found: float | None = row.get("workloads", {}).get(workload, {}).get("output_tokens_per_s")
    return found


def ratio(
    name: str, over: float | None, under: float | None, least: float | None
) -> Iterator[Line]:
    if over and under:
        figures = f"{over / under:.3f} ({over:.1f} over {under:.1f} tokens/s)"
        if least is None:
            yield name, figures, "", None
        else:
            yield name, figures, f"{least:g} or more", over / under >= least


def throughput(rows: Json) -> Iterator[Line]:
    ours = rows.get("throughput", {})
    distinct, limit = rate(ours, "distinct"), ours.get("limit", {})
    yield from ratio("`distinct` over the limit", distinct, limit.get("batched"), 0.6)
    for peer, name in PEERS.items():
        theirs = rate(rows.get(peer, {}), "distinct")
        yield from ratio(f"`distinct` over {name}'s", distinct, theirs, 10)
    yield from ratio("`distinct` over `base`", distinct, rate(ours, "base"), 0.85)
    yield from ratio("`single` over the limit", rate(ours, "single"), limit.get("single"), 0.75)
    for workload, least in (("single", 1.5), ("identical", 1.3)):
        row = rows.get("int8", {})
        int8, bf16 = rate(row, workload), rate(row.get("bf16", {}), workload)
        yield from ratio(f"int8 over bf16, on `{workload}`", int8, bf16, least)


def many_adapters(rows: Json) -> Iterator[Line]:
    if row := rows.get("zipf"):
        report = row["many"]["workloads"]["zipf"]
        name = f"`zipf` on 2,000 adapters ({report['adapter_loads']:g} loads a run) over 5"
        yield from ratio(name, rate(row["many"], "zipf"), rate(row["few"], "zipf"), 0.9)
    if row := rows.get("startup"):
        for way, words in (("registry", "registered"), ("folder", "checked by `--adapters`")):
            few, many = (
                f"{row[size][way]['seconds']:.2f} s and {row[size][way]['peak_bytes'] / 1e6:.0f} MB"
                for size in ("few", "many")
            )
            yield f"Start-up with 5 and 2,000 adapters {words}", f"{few}; {many}", "No growth", None


def first_tokens(rows: Json) -> Iterator[Line]:
    for source in ("disk", "page_cache") if "cold" in rows else ():
        report = rows["cold"][source]["workloads"]["cold"]
        cold, warm = report["first_token_ms"]["p50"], report["warm_first_token_ms"]["p50"]
        name = f"Cold over warm first token, from the {source.replace('_', ' ')}"
        yield name, f"{cold / warm:.2f} ({cold:.0f} over {warm:.0f} ms)", "Under 2", cold < 2 * warm
        gaps = (
            f"{report['longest_gap_ms']:.0f} ms cold, {report['warm_longest_gap_ms']:.0f} ms warm"
        )
        yield "Another stream's longest gap meanwhile", gaps, "No wait for the load", None
    if row := rows.get("long"):
        report, limit = row["workloads"]["long"], row["limit"]["long"]
        yield from ratio("`long` over the limit", report["prompt_tokens_per_s"], limit, 0.5)
        shared = report["shared_prompt_tokens_per_s"]
        yield from ratio("The same beside another stream", shared, limit, None)
        gaps = f"p50 {report['gap_ms']['p50']:.0f} ms, longest {report['longest_gap_ms']:.0f} ms"
        yield "That stream's gaps", gaps, "It keeps flowing", None


def memory(rows: Json) -> Iterator[Line]:
    servers = {**rows, "zipf": rows.get("zipf", {}).get("many", {})}
    for name, server in servers.items():
        if found := server.get("memory"):
            peak, needed = found["peak_bytes"], sum(found["needed_bytes"].values())
            most = MEMORY_MARGIN * needed + MEMORY_ALLOWANCE
            figures = f"{peak / 1e6:.0f} MB, for {needed / 1e6:.0f} of weights, adapters and KV"
            yield f"Peak memory in `{name}`", figures, f"{most / 1e6:.0f} MB or less", peak <= most


def others(rows: Json) -> Iterator[Line]:
    for workload in ("edit", "write") if "speculate" in rows else ():
        on, off = (rate(rows["speculate"][state], workload) for state in ("on", "off"))
        yield from ratio(f"`--speculate` on over off, on `{workload}`", on, off, None)
    for workload, report in rows.get("wide", {}).get("workloads", {}).items():
        name = f"`{workload}` at Llama-3-8B's width, over the limit"
        yield from ratio(name, report["output_tokens_per_s"], report["limit"], None)


def table(rows: Json) -> str:
    lines = ["| Measure | Measured | Target | Met |", "| --- | --- | --- | --- |"]
    for part in (throughput, many_adapters, first_tokens, memory, others):
        for name, figures, target, is_met in part(rows):
            verdict = {True: "yes", False: "no", None: ""}[is_met]
            lines.append(f"| {name} | {figures} | {target} | {verdict} |")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file that measure.py wrote")
    print(table(json.loads(parser.parse_args().results.read_text())["rows"]))
