"""The `reidloop` command. The server and the engine are imported only by the commands that run them."""
