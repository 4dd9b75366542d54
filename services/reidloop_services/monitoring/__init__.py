"""What an operator watches: metrics, workers, pending decisions, and the checks of `reidloop doctor`."""
