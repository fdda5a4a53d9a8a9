#!/usr/bin/env python3
"""Prints the memory that a server takes for each model on the CPU, beside its size on disk.

The figures are of the whole process, so they suit models of a gigabyte or more.
"""

import argparse
import json
import shlex
import sys
import tempfile
from pathlib import Path

from servers import Failure, serve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of loraloom")
    parser.add_argument("models", type=Path, nargs="+", help="folders of safetensors files")
    parser.add_argument("--device-flags", default="", help="such as '--tensor-parallel-size 2'")
    args = parser.parse_args()

    flags = ["--device", "cpu", *shlex.split(args.device_flags)]
    for model in args.models:
        on_disk = sum(file.stat().st_size for file in model.glob("*.safetensors"))
        if not on_disk:
            raise Failure(f"{model} has no safetensors file")
        with (
            tempfile.TemporaryDirectory() as data_dir,
            serve(args.binary.resolve(), str(model), Path(data_dir), *flags) as server,
        ):
            figures = {
                "model": model.name,
                "disk_bytes": on_disk,
                "resident_over_disk": server.resident_bytes() / on_disk,
                "peak_over_disk": server.peak_resident_bytes() / on_disk,
                "seconds_to_ready": server.seconds_to_ready,
            }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (Failure, OSError) as failure:
        sys.exit(f"error: {failure}")
