"""Everything that needs a GPU. docs/how-to/measure-on-a-gpu.md has the steps."""

import argparse
import sys
from pathlib import Path

from benchmarks.gpu import kit


def parser() -> argparse.ArgumentParser:
    """It is not typer's, since `join` runs before any wheel is in place."""
    whole = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    commands = whole.add_subparsers(dest="command", required=True)
    pack = commands.add_parser("pack", help="Pack wheels, float16 weights and archives in parts.")
    pack.add_argument("parts", type=Path, help="A new folder for the parts.")
    pack.add_argument("--megabytes", type=float, required=True, help="The most that a part may have.")
    pack.add_argument("--wheels", type=Path, help="A folder of wheels that the other machine lacks.")
    pack.add_argument("--archives", type=Path, help="A folder that holds SITE.zip for each site.")
    pack.add_argument("--pretrained", type=Path, help="Supplied weights. Others come from the model hub.")
    join = commands.add_parser("join", help="Add the parts that have arrived to a folder.")
    join.add_argument("parts", type=Path, help="A folder with any of the parts.")
    join.add_argument("folder", type=Path)
    run = commands.add_parser("run", help="Go on with the pieces that are not done.")
    run.add_argument("folder", type=Path, help="It holds weights/ and archives/, and gets the results.")
    run.add_argument("pieces", nargs="*", help="Default: all.")
    run.add_argument("--minutes", type=float, default=9, help="After which it stops. Default: 9.")
    run.add_argument("--jobs", type=int, help="Pieces that share the card. Default: one for four cores.")
    run.add_argument("--tiny", action="store_true", help="Rehearse on generated sites. A CPU will do.")
    return whole


def main() -> bool:
    options = parser().parse_args()
    if options.command == "join":
        missing = kit.join(options.parts, options.folder)
        print(f"Still to come: {', '.join(missing)}." if missing else "All parts are joined.")
        return True
    sys.path[:0] = kit.import_path(options.folder if options.command == "run" else None)
    from benchmarks.gpu import pieces, running

    if options.command == "pack":
        parts = pieces.pack(
            options.parts, int(options.megabytes * 1e6), options.wheels, options.archives, options.pretrained
        )
        print(f"{options.parts} has {len(parts)} parts. Send them in order.")
        return True
    folder = options.folder.resolve()
    plan = pieces.Plan(folder, options.tiny)
    plan.write_generated_sites()
    return running.run(plan.pieces(), folder, plan.work, options.pieces, 60 * options.minutes, options.jobs)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
