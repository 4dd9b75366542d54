"""python -m benchmarks.tracks learn|gate TRACKS.zip TRUTH.csv --cache DIR [--earlier SITE.zip], or scale"""

import typer

from benchmarks.tracks.gate import gate
from benchmarks.tracks.learning import learn
from benchmarks.tracks.scale import scale

app = typer.Typer(no_args_is_help=True)
for command in (learn, gate, scale):
    app.command()(command)

if __name__ == "__main__":
    app()
