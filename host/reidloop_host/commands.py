"""What the full install adds to the `reidloop` command."""

from reidloop_host import demo, offline, servers, upkeep

COMMANDS = (
    servers.serve,
    servers.worker,
    servers.migrate,
    demo.demo,
    upkeep.doctor,
    upkeep.fetch,
    upkeep.backup,
    upkeep.restore,
    offline.check,
    offline.crops,
)
