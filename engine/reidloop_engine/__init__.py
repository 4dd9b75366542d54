"""The learning engine. It needs no server: `reidloop_engine.update.learn_site` runs a whole update."""
