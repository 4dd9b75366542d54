"""What an operator watches: the metrics, and the checks of `reidloop doctor`."""
