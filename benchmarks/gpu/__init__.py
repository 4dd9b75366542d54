"""Everything that needs a GPU, as one command for a machine that has little time and no network."""
