"""The synthesized replay memory (Pr2R, section IV-A)."""
