"""The embedding network, its pretrained weights and its stored form."""
