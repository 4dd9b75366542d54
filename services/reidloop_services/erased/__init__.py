"""Who has been erased, and what every feature needs to stay clear of them."""
