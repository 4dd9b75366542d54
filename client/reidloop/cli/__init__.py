"""The `reidloop` command. Its parts that need the engine or the services are in `reidloop_host`."""
