"""Model versions: the gate, the switch and serving."""
