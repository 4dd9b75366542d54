"""Hosting the service, and the commands that need the engine or the services.

Every run of `reidloop` loads the commands, so each imports the engine and the services only when it runs.
"""
