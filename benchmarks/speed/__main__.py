import typer

from benchmarks.speed.condensation import condensation
from benchmarks.speed.dexlite import dexlite
from benchmarks.speed.first_model import first_model
from benchmarks.speed.training import scaling, throughput

app = typer.Typer(add_completion=False, no_args_is_help=True)
for command in (first_model, throughput, scaling, condensation, dexlite):
    app.command()(command)

if __name__ == "__main__":
    app()
