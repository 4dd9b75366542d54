"""How a memory's privacy report looks in a terminal. The service chooses the words."""

from reidloop.cli.output import say
from reidloop.types import Privacy

COLOURS = {"low": "green", "high": "red"}  # any other risk is yellow


def show_privacy_note(privacy: Privacy) -> None:
    if summary := privacy["summary"]:
        say(f"{summary['headline']}.", f"bold {COLOURS.get(summary['risk'], 'yellow')}")
        for finding in summary["findings"]:
            say(f"  {finding['question']} {finding['answer']}.", COLOURS.get(finding["risk"], "yellow"))
            say(f"    {finding['reason']}")
    say(privacy["note"])


def show_privacy(privacy: Privacy) -> None:
    show_privacy_note(privacy)
    summary = privacy["summary"]
    if privacy["audit"] and not summary:
        say("This service is too old to explain its figures. Add --json to see them.", "yellow")
    for finding in summary["findings"] if summary else ():
        if finding["figures"]:
            say("")
            say(finding["question"], "bold")
        for figure in finding["figures"]:
            say(f"  {figure['name']}: {figure['value']}")
            say(f"    {figure['meaning']} {figure['direction']}", "dim")
