"""The links that an update proposed, and what an operator says of them."""
