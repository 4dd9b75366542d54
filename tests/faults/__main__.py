"""`python -m tests.faults --faults 200 --seed 1`. It exits 1 on a violation, or if it falls short."""

import traceback
from contextlib import nullcontext
from pathlib import Path
from random import Random
from typing import Annotated, Literal

import typer

from reidloop_services.jobs.kinds import QUEUES
from tests.faults.deck import Deck, deal
from tests.faults.faults import KINDS, STAGES, STALLS
from tests.faults.installation import running_installation
from tests.faults.run import Run
from tests.faults.story import erase_until_no_fault_is_left, play
from tests.support.deployment import forget_outside_settings
from tests.support.servers import running_servers

DISK_MEBIBYTES = 1024


def main(
    faults: int = 200,
    seed: int = 1,
    mode: Literal["cluster", "embedded"] = "cluster",
    fencing: Annotated[bool, typer.Option(help="Without it, the run ends at its first violation.")] = True,
    kind: Annotated[list[str] | None, typer.Option(help="Only this kind of fault. Repeat it.")] = None,
    stage: Annotated[list[str] | None, typer.Option(help="Only faults at this stage. Repeat it.")] = None,
    stalls: Annotated[bool, typer.Option(help="Each fault that might stall search, once.")] = False,
    small_disk: Annotated[bool, typer.Option(help="Mount one for an embedded service, to fill it.")] = False,
    log: Annotated[Path | None, typer.Option(help="Keep the service's log in this file.")] = None,
):
    if small_disk and mode == "cluster":
        raise typer.BadParameter("--small-disk needs --mode embedded.")
    modes = {mode, "small disk"} if small_disk else {mode}
    kinds = [one for one in (STALLS if stalls else KINDS.values()) if modes & set(one.modes)]
    if unknown := set(kind or ()) - {one.name for one in kinds}:
        raise typer.BadParameter(f"{min(unknown)!r} is none of: {', '.join(one.name for one in kinds)}.")
    if unknown := set(stage or ()) - set(STAGES):
        raise typer.BadParameter(f"{min(unknown)!r} is none of: {', '.join(STAGES)}.")
    forget_outside_settings()
    random = Random(seed)
    kinds = [one for one in kinds if not kind or one.name in kind]
    kinds = [one._replace(stages=[name for name in one.stages if name in (stage or STAGES)]) for one in kinds]
    if not any(one.stages for one in kinds):
        raise typer.BadParameter("None of these kinds of fault comes at any of these stages.")
    deck = Deck(deal(len(kinds) if stalls else faults, kinds, random))
    options = {"log": log, "patient": False, "disk_mebibytes": DISK_MEBIBYTES if small_disk else None}
    options |= {"apis": 1, "workers": QUEUES} if stalls else {}
    with (
        running_servers() if mode == "cluster" else nullcontext() as servers,
        running_installation(servers, **options) as installation,
    ):
        installation.pauses.fencing = fencing
        run = Run(installation, deck, random)
        try:
            (erase_until_no_fault_is_left if stalls else play_out)(run)
        except AssertionError as stuck:
            traceback.print_exc()
            run.complain(str(stuck))
        finally:
            report(run)
    raise typer.Exit(bool(run.violations or deck.cards))


def play_out(run):
    idle_rounds = 0
    while run.deck.cards and idle_rounds < 3:
        left = len(run.deck.cards)
        play(run)
        idle_rounds = idle_rounds + 1 if len(run.deck.cards) == left else 0
        run.say(f"{len(run.deck.cards)} faults to go")


def report(run):
    print(f"\n| Fault | {' | '.join(STAGES)} | All |\n|---{'|--:' * (len(STAGES) + 1)}|")
    for kind in KINDS:
        if any(counts := [run.hits[kind, stage] for stage in STAGES]):
            print(f"| {kind} | {' | '.join(str(count or '') for count in counts)} | {sum(counts)} |")
    print(f"\nReplies by status: {dict(run.user.replies)}")
    for (call, status), seconds in sorted(run.slowest.items(), key=str):
        print(f"During a stall, {call} gave {status} within {seconds:.1f} s")
    run.say(f"{run.hits.total()} faults hit, {run.misses.total()} missed, {len(run.violations)} violations")
    for violation in run.violations:
        print(f"- {violation}")


if __name__ == "__main__":
    typer.run(main)
