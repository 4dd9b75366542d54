"""`Idempotency-Key`: a request that is sent again takes effect once. Only digests are kept."""
