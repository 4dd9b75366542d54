"""The stages that turn an ingested upload into a candidate model."""
