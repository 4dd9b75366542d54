"""python -m benchmarks.tracks learn|gate TRACKS.zip TRUTH.csv --cache DIR [--earlier SITE.zip], or scale

python -m benchmarks.tracks weeks|review TRACKS.zip TRUTH.csv
"""

import typer

from benchmarks.tracks.gate import gate
from benchmarks.tracks.learning import learn
from benchmarks.tracks.scale import scale
from benchmarks.tracks.weekly import review, weeks

app = typer.Typer(no_args_is_help=True)
for command in (learn, gate, scale, weeks, review):
    app.command()(command)

if __name__ == "__main__":
    app()
